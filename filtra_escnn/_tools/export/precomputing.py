"""Working out once all that does not depend on the inputs, such as each layer's filter."""

from collections.abc import Iterable

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, Node
from torch.fx.node import Argument, map_arg

from .memory import allocators, changed_by

# The model's tensors that a value is made from, by name, and the steps that make it.
Origin = frozenset[str]


class Precomputed(dict[Argument, torch.Tensor]):
    """The tensors behind a graph's `get_attr` nodes.

    Two are merged only if they have one origin. Others may be equal today, and not after training.
    """

    def add(self, graph: Graph, value: torch.Tensor, origin: Origin) -> Node:
        node = graph.create_node("get_attr", "constant")
        self[node], node.meta["origin"] = value, origin
        return node


def origin_of(nodes: Iterable[Node]) -> Origin:
    return Origin().union(*(node.meta.get("origin", ()) for node in nodes))


def state_of(program: ExportedProgram) -> dict[Node, torch.Tensor]:
    """The model's tensors."""
    tensors = {**program.state_dict, **program.constants}
    targets = {spec.arg.name: spec.target for spec in program.graph_signature.input_specs}
    placeholders = program.graph.find_nodes(op="placeholder")
    return {node: tensors[target] for node in placeholders if (target := targets[node.name])}


def copy_varying(
    program: ExportedProgram, graph: Graph, inputs: list[Node], known: Precomputed
) -> list[Argument]:
    """Append to `graph` the program's nodes that differ between calls, and return its outputs."""
    values: dict[Node, Argument] = {**state_of(program)}
    *nodes, output = program.graph.nodes
    given = [node for node in nodes if node.op == "placeholder" and node not in values]
    copies = dict(zip(given, inputs, strict=True))
    for node, copy in copies.items():
        copy.meta.update(node.meta)
    varying = _varying(nodes, set(given))

    def constant(node: Node) -> Argument:
        value = values[node]
        if not isinstance(value, torch.Tensor):
            return value
        # A copy, since a later constant may overwrite it.
        value = value.detach().clone(memory_format=torch.contiguous_format)
        return known.add(graph, value, origin_of([node]))

    def fresh(node: Argument) -> Node:
        return graph.call_function(torch.ops.aten.clone.default, (node,))

    def in_graph(node: Node) -> Argument:
        if node.op == "get_attr":  # The subgraph of an operator such as `torch.cond`.
            return graph.node_copy(node)
        return copies[node] if node in varying else constant(node)

    def returned(node: Node) -> Argument:
        """The caller may change it, so it must not be the module's own."""
        is_tensor = isinstance(node.meta.get("val"), torch.Tensor)
        is_own = is_tensor and not allocators(node) <= varying
        return fresh(in_graph(node)) if is_own else in_graph(node)

    for node in nodes:
        if node.op == "get_attr":
            values[node] = program.graph_module.get_submodule(node.target)
        elif node in values and node in varying:  # A call may write to it.
            copies[node] = fresh(constant(node))
        elif node.op == "call_function" and node in varying:
            copies[node] = graph.node_copy(node, in_graph)
        elif node.op == "call_function":
            arguments, keywords = map_arg((node.args, node.kwargs), values.__getitem__)
            values[node] = node.target(*arguments, **keywords)
            step = repr((node.target, map_arg((node.args, node.kwargs), lambda _: None)))
            node.meta["origin"] = origin_of(node.all_input_nodes) | {step}
    return list(map_arg(output.args[0], returned))


def _varying(nodes: list[Node], varying: set[Node]) -> set[Node]:
    """All that follows from these or a random draw, or from memory that those are written to."""
    count = -1
    while count != len(varying):
        count = len(varying)
        for node in nodes:
            is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
            if is_random or not varying.isdisjoint(node.all_input_nodes):
                varying |= {node, *changed_by(node)}
    return varying
