"""Joins a fast export's consecutive layers, and the small operators between them, into runs."""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import cast

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from ..._conv.fixed import FixedConvolution
from ..._native.channelwise import Channelwise, Concatenation, GroupMaximum, Selection
from ..._native.pools import CompiledPool
from ..._native.runs import NativeRun
from ..._native.sampled import SampledActivation
from ..._native.stage import Stage
from ..._torch import named_arguments
from .folding import operator_of, readers
from .precomputing import Precomputed

aten = torch.ops.aten
ACTIVATIONS: dict[Callable | None, str] = {
    aten.relu: "relu",
    aten.relu_: "relu",
    aten.elu: "elu",
    aten.elu_: "elu",
}
MOST_CHANNELS = 32  # Of a sampled field and its result. More would not fit in any registers.
# A stage, the nodes that it replaces, and its inputs.
Found = tuple[Stage, list[Node], list[Node]]


def join(graph: Graph, known: Precomputed, modules: dict[str, torch.nn.Module]) -> None:
    """`modules` has the stages that the graph calls so far, and gains the new ones."""
    replaced: set[Node] = set()
    for node in list(graph.nodes):
        if node in replaced or not any(other.op == "call_module" for other in node.all_input_nodes):
            continue
        for recognise in _channelwise, _group_maximum, _selection, _concatenation, _blur, _sampled:
            if found := recognise(node, known):
                modules[node.name], nodes, inputs = found
                with graph.inserting_before(node):
                    call = graph.create_node("call_module", node.name, tuple(inputs))
                call.meta["val"] = nodes[-1].meta["val"]
                nodes[-1].replace_all_uses_with(call)
                for old in reversed(nodes):
                    graph.erase_node(old)
                replaced.update(nodes)
                break
    for number, run in enumerate(list(_runs(graph, known, modules))):
        modules[f"run_{number}"] = _call_as_one(graph, run, f"run_{number}")


def _runs(
    graph: Graph, known: Precomputed, modules: dict[str, torch.nn.Module]
) -> Iterator[list[Node]]:
    """Arithmetic on the sizes of earlier values may stand between the stages of one."""
    run: list[Node] = []
    for node in graph.nodes:
        if node.op == "call_module" and not _is_always_dense(modules[node.target]):
            run.append(node)
            continue
        is_aside = node in known or isinstance(node.meta.get("val"), int | torch.SymInt)
        if run and (not is_aside or any(other in run for other in node.all_input_nodes)):
            if len(run) > 1:
                yield run
            run = []


def _is_always_dense(module: torch.nn.Module) -> bool:
    return isinstance(module, FixedConvolution) and not module.description["plans"]


def _call_as_one(graph: Graph, run: list[Node], name: str) -> NativeRun:
    inputs = list(dict.fromkeys(x for node in run for x in node.all_input_nodes if x not in run))
    outputs = [node for node in run if set(node.users) - set(run) or not node.users]
    number = [*inputs, *run].index
    wiring = [[number(x) for x in cast(list[Node], node.args)] for node in run]
    with graph.inserting_before(run[-1].next):
        stages = tuple(graph.create_node("get_attr", node.target) for node in run)
        call = graph.create_node("call_module", name, (stages, *inputs))
        for at, node in enumerate(outputs):
            node.replace_all_uses_with(graph.call_function(operator.getitem, (call, at)))
    for node in reversed(run):
        graph.erase_node(node)
    return NativeRun(wiring, list(map(number, outputs)))


def _activation(node: Node) -> str | None:
    """One that may work in place must be its input's only reader."""
    given = named_arguments(node)
    is_usual = all(given.get(name, 1) == 1 for name in ("alpha", "scale", "input_scale"))
    kind = ACTIVATIONS.get(operator_of(node))
    return kind if kind and is_usual and readers(node.all_input_nodes[0]) == [node] else None


def _channelwise(node: Node, known: Precomputed) -> Found | None:
    if activation := _activation(node):
        return Channelwise(None, activation), [node], node.all_input_nodes
    if operator_of(node) is not aten.batch_norm or node.args[5]:  # Training.
        return None
    x, *vectors = cast(list[Node], node.args[:5])
    if not all(vector is None or vector in known for vector in vectors):
        return None
    like = known[vectors[2]]
    weight, bias, mean, variance = (
        torch.tensor(missing) if vector is None else known[vector].cpu().double()
        for vector, missing in zip(vectors, (1, 0, 0, 1), strict=True)
    )
    scale = weight * (variance + cast(float, node.args[7])).rsqrt()
    shift = bias - mean * scale
    activation = _activation(_only_user(node)) if len(node.users) == 1 else None
    nodes = [node, _only_user(node)] if activation else [node]
    return Channelwise((scale.to(like), shift.to(like)), activation), nodes, [x]


def _group_maximum(node: Node, known: Precomputed) -> Found | None:
    nodes = _chain(node, 3)
    if [operator_of(each) for each in nodes] != [aten.unflatten, aten.amax, aten.flatten]:
        return None
    others, shape = [tuple(each.args[1:]) for each in nodes[1:]], node.meta["val"].shape
    is_over_fields = node.args[1] == 1 and len(shape) == nodes[-1].meta["val"].dim() + 1
    if not is_over_fields or others != [([2], True), (1, 2)] or not isinstance(shape[2], int):
        return None
    return GroupMaximum(shape[2]), nodes, node.all_input_nodes[:1]


def _selection(node: Node, known: Precomputed) -> Found | None:
    if operator_of(node) is not aten.index_select or node.args[1] != 1 or node.args[2] not in known:
        return None
    channels = tuple(known[node.args[2]].flatten().tolist())
    return (Selection(channels), [node], node.all_input_nodes[:1]) if channels else None


def _concatenation(node: Node, known: Precomputed) -> Found | None:
    if operator_of(node) is not aten.cat or named_arguments(node)["dim"] != 1:
        return None
    return Concatenation(), [node], list(cast(list[Node], node.args[0]))


def _blur(node: Node, known: Precomputed) -> Found | None:
    """A depthwise convolution by one separable filter, as in an antialiased pool."""
    if node.target not in (aten.conv2d.default, aten.conv3d.default):
        return None
    given, (x, weight, *_) = named_arguments(node), node.all_input_nodes
    stride, padding, dilation = (
        tuple(cast(list[int], given[name])) for name in ("stride", "padding", "dilation")
    )
    if weight not in known or given["bias"] is not None or set(dilation) != {1}:
        return None
    kernel = known[weight].cpu().double()
    first, axes = kernel[0, 0], range(kernel.dim() - 2)
    if kernel.shape[:2] != (given["groups"], 1) or not len(stride) == len(padding) == len(axes):
        return None
    weights = [first.sum([b for b in axes if b != a]) / (first.sum() if a else 1) for a in axes]
    product = functools.reduce(lambda outer, along: outer[..., None] * along, weights)
    if not (kernel - product).abs().max() <= torch.finfo(known[weight].dtype).eps * first.max():
        return None
    factors = tuple(tuple(along.tolist()) for along in weights)
    return CompiledPool("blur", factors, stride, padding), [node], [x]


def _sampled(node: Node, known: Precomputed) -> Found | None:
    """The operators of escnn's `FourierPointwise`, as this package runs it."""
    nodes = _chain(node, 8)
    activation = _activation(nodes[4]) if len(nodes) == 8 else None
    others = aten.flatten, aten.unflatten, aten.flatten, aten.matmul, aten.flatten, aten.matmul
    if not activation or tuple(map(operator_of, nodes[:4] + nodes[5:])) != (*others, aten.reshape):
        return None
    x, matrices = node.all_input_nodes[0], [nodes[i].all_input_nodes[0] for i in (3, 6)]
    if not all(matrix in known and known[matrix].dim() == 2 for matrix in matrices):
        return None
    there, back = (known[matrix] for matrix in matrices)
    given, found = x.meta["val"].shape, nodes[-1].meta["val"].shape
    arguments = [nodes[i].args[1:] for i in (0, 1, 2, 5)]
    is_by_field = arguments == [(2,), (1, [-1, there.shape[1]]), (3,), (3,)]
    keeps_pixels = statically_known_true(sym_eq((given[0], *given[2:]), (found[0], *found[2:])))
    if not (is_by_field and keeps_pixels) or there.shape[1] + len(back) > MOST_CHANNELS:
        return None
    return SampledActivation(there, back, activation), nodes, [x]


def _chain(node: Node, most: int) -> list[Node]:
    """It and those that follow, for as long as each has one user."""
    nodes = [node]
    while len(nodes) < most and len(nodes[-1].users) == 1:
        nodes.append(_only_user(nodes[-1]))
    return nodes


def _only_user(node: Node) -> Node:
    return next(iter(node.users))
