"""Working out once all that does not depend on the inputs, such as each layer's filter."""

from collections.abc import Mapping
from typing import cast

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, Node
from torch.fx.node import Argument, map_arg

from .memory import changed_by, owner


class Constants(dict[Node, torch.Tensor | torch.nn.Module]):
    """The values behind a graph's `get_attr` nodes."""

    def add(self, graph: Graph, value: torch.Tensor | torch.nn.Module) -> Node:
        node = graph.create_node("get_attr", "constant")
        self[node] = value
        return node

    def tensor(self, node: object) -> torch.Tensor:
        return cast(torch.Tensor, self[cast(Node, node)])


def state_of(program: ExportedProgram) -> dict[Node, Argument]:
    """The model's tensors, and the subgraphs of operators such as `torch.cond`."""
    tensors = {**program.state_dict, **program.constants}
    targets = {spec.arg.name: spec.target for spec in program.graph_signature.input_specs}
    state: dict[Node, Argument] = {}
    for node in program.graph.nodes:
        if node.op == "get_attr":
            state[node] = getattr(program.graph_module, node.target)
        elif node.op == "placeholder" and (target := targets[node.name]) is not None:
            state[node] = tensors[target]
    return state


def copy_varying(
    program: ExportedProgram, graph: Graph, inputs: list[Node], constants: Constants
) -> list[Argument]:
    """Append to `graph` the program's nodes that differ between calls, and return its outputs."""
    known = state_of(program)
    *nodes, output = program.graph.nodes
    copies = dict(
        zip([n for n in nodes if n.op == "placeholder" and n not in known], inputs, strict=True)
    )
    varying = _varying(nodes, copies)

    def in_graph(node: Node) -> Argument:
        value = copies[node] if node in varying else known[node]
        if isinstance(value, torch.Tensor):  # A copy, since a later constant may overwrite it.
            value = value.detach().clone(memory_format=torch.contiguous_format)
        if isinstance(value, torch.Tensor | torch.nn.Module):
            return constants.add(graph, value)
        return value

    for node in nodes:
        if node.op != "call_function":
            continue
        if node in varying:
            copies[node] = graph.node_copy(node, in_graph)
        else:
            arguments, keywords = map_arg((node.args, node.kwargs), known.__getitem__)
            known[node] = node.target(*arguments, **keywords)
    return list(map_arg(output.args[0], in_graph))


def _varying(nodes: list[Node], inputs: Mapping[Node, Node]) -> set[Node]:
    """All that follows from an input or a random draw, or from memory that those are written to."""
    varying, count = set(inputs), -1
    while count != len(varying):
        count = len(varying)
        for node in nodes:
            if _is_random(node) or not varying.isdisjoint([owner(node), *node.all_input_nodes]):
                varying |= {node, *changed_by(node)}
    return varying


def _is_random(node: Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
