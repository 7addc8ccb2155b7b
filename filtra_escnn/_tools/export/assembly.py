"""Finishing a graph as a module that moves, saves and compiles like any other."""

import sys

import torch
from torch.fx import Graph, GraphModule, Node

from ..._torch import METADATA_CHECK
from .constants import Constants
from .folding import operator_of
from .memory import changed_by, owner

aten = torch.ops.aten
DROPOUTS = aten.dropout, aten.dropout_, aten.feature_dropout, aten.feature_dropout_
# For the commonest operators, torch's function of the same signature is quicker to call.
FUNCTIONS: dict[object, object] = {
    getattr(aten, name): getattr(torch, name)
    for name in ("conv2d", "conv_transpose2d", "batch_norm", "relu", "relu_", "max_pool2d", "cat")
}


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
    return node.target is METADATA_CHECK


def assembled(
    graph: Graph, constants: Constants, first_input: Node, like: torch.Tensor
) -> GraphModule:
    _reshape_for_view(graph)
    _follow(graph, first_input, like)
    _respell(graph)
    root = torch.nn.Module()
    for node, value in constants.items():
        if node.users:
            node.target = _store(root, value, f"{next(iter(node.users)).name}_{node.name}")
        else:
            graph.erase_node(node)
    for node in graph.nodes:
        node.meta.clear()  # It holds fake tensors, which cannot be copied.
    return GraphModule(root, graph)


def _reshape_for_view(graph: Graph) -> None:
    """A trace omits a `contiguous` that did nothing, but a channels-last input would need it."""
    changed_later: set[Node] = set()
    for node in reversed(graph.nodes):
        if node.target is aten.view.default and owner(node) not in changed_later:
            node.target = aten.reshape.default
        changed_later |= changed_by(node)


def _follow(graph: Graph, first_input: Node, like: torch.Tensor) -> None:
    """Where a node names the example's device or float dtype, make it take the input's."""
    for node in list(graph.nodes):
        for attribute in "device", "dtype":
            if attribute == "dtype" and not like.is_floating_point():
                continue
            if node.op == "call_function" and node.kwargs.get(attribute) == getattr(
                like, attribute
            ):
                with graph.inserting_before(node):
                    node.update_kwarg(
                        attribute, graph.call_function(getattr, (first_input, attribute))
                    )


def _respell(graph: Graph) -> None:
    """`torch.jit.script` knows no overloads, and no `sym_size`."""
    for node in graph.nodes:
        kind = operator_of(node)
        if kind is aten.sym_size:
            node.op, node.target = "call_method", "size"
        elif kind is not None:
            node.target = FUNCTIONS.get(kind, kind)


def _store(root: torch.nn.Module, value: torch.Tensor | torch.nn.Module, name: str) -> str:
    """The name of a constant in `root`. A layer that is called twice keeps one filter."""
    if isinstance(value, torch.nn.Module):
        root.add_module(name, value)
    elif not value.is_floating_point():
        root.register_buffer(name, value)
    else:
        for other_name, other in root.named_parameters():
            if (other.dtype, other.device) == (value.dtype, value.device) and other.equal(value):
                return other_name
        root.register_parameter(name, torch.nn.Parameter(value, requires_grad=False))
    return name
