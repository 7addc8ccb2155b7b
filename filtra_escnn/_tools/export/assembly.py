"""Finishing a graph as a module that moves, saves and compiles like any other."""

import itertools
import sys
from collections import defaultdict

import torch
from torch.fx import Graph, GraphModule, Node
from torch.nn import Parameter

from ..._torch import is_metadata_check
from .folding import operator_of
from .memory import allocators, changed_by
from .precomputing import Origin, Precomputed, origin_of

aten = torch.ops.aten
DROPOUTS = aten.dropout, aten.dropout_, aten.feature_dropout, aten.feature_dropout_
# For the commonest operators, torch's function of the same signature is quicker to call.
QUICKER = "conv2d", "conv_transpose2d", "batch_norm", "relu", "relu_", "max_pool2d", "cat"
FUNCTIONS = {getattr(aten, name): getattr(torch, name) for name in QUICKER}


def remove_idle_nodes(graph: Graph) -> None:
    for node in list(graph.nodes):
        if _is_idle(node):
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)


def _is_idle(node: Node) -> bool:
    """Dropout in eval mode, `[:]`, and the checks that would tie a graph to a dtype and device."""
    if operator_of(node) in DROPOUTS:
        return not node.args[2]
    if operator_of(node) is aten.slice:
        return node.args[2:] == (0, sys.maxsize)
    return is_metadata_check(node)


def assembled(
    graph: Graph,
    known: Precomputed,
    modules: dict[str, torch.nn.Module],
    first: Node,
    like: torch.Tensor,
) -> GraphModule:
    """`first` is the first input, and `like` its example."""
    _reshape_for_view(graph)
    _follow(graph, first, like)
    _respell(graph)
    tensors: dict[str, torch.Tensor] = {}
    names: dict[Origin, list[str]] = defaultdict(list)
    for node in list(graph.nodes):
        if node in known and node.users:
            node.target = _store(tensors, names[origin_of([node])], node, known)
        elif node in known:
            graph.erase_node(node)
        node.meta.clear()  # It holds fake tensors, which cannot be copied.
    return GraphModule(tensors | modules, graph)


def _reshape_for_view(graph: Graph) -> None:
    """A trace omits a `contiguous` that did nothing, but a channels-last input would need it."""
    changed_later: set[Node] = set()
    for node in reversed(graph.nodes):
        if node.target is aten.view.default and changed_later.isdisjoint(allocators(node)):
            node.target = aten.reshape.default
        changed_later |= changed_by(node)


def _follow(graph: Graph, first: Node, like: torch.Tensor) -> None:
    """Where a node names the example's device or float dtype, make it take the input's."""
    followed = ["device", "dtype"] if like.is_floating_point() else ["device"]
    for node, name in itertools.product(graph.nodes, followed):
        if node.op == "call_function" and node.kwargs.get(name) == getattr(like, name):
            with graph.inserting_before(node):
                node.update_kwarg(name, graph.call_function(getattr, (first, name)))
    # Loading a saved graph runs once, and for good, each node that follows from no input.
    for node in graph.nodes:
        if "device" in node.kwargs and not node.all_input_nodes:
            with graph.inserting_before(node):
                empty = graph.call_method(
                    "new_empty", (first, 0), {"device": node.kwargs["device"]}
                )
                node.update_kwarg("device", graph.call_function(getattr, (empty, "device")))


def _respell(graph: Graph) -> None:
    """`torch.jit.script` knows no overloads, and no `sym_size`."""
    for node in graph.nodes:
        kind = operator_of(node)
        if kind is aten.sym_size:
            node.op, node.target = "call_method", "size"
        elif kind is aten.new_ones:  # Under `torch.jit.trace`, the operator would fix its size.
            node.op, node.target = "call_method", "new_ones"
        elif kind is not None:
            node.target = FUNCTIONS.get(kind, kind)


def _store(
    tensors: dict[str, torch.Tensor], related: list[str], node: Node, known: Precomputed
) -> str:
    """The name that a tensor is kept under. A layer that is called twice keeps one filter."""
    value = known[node]
    # Loading would treat a buffer like a node that follows from no input, but not a parameter.
    is_alone = any(all(other in known for other in user.all_input_nodes) for user in node.users)
    is_parameter = value.is_floating_point() or is_alone
    for name in related:
        other = tensors[name]
        is_like = (other.dtype, other.device) == (value.dtype, value.device)
        if is_like and isinstance(other, Parameter) == is_parameter and other.equal(value):
            return name
    related.append(name := f"{next(iter(node.users)).name}_{node.name}")
    tensors[name] = Parameter(value, False) if is_parameter else value
    return name
