"""Folding batch normalisation, and any other fixed scale or shift, into the layer before it."""

from typing import cast

import torch
from torch.fx import Graph, Node

from .constants import Constants

aten = torch.ops.aten
Affine = tuple[torch.Tensor, torch.Tensor]  # A scale and a shift for each channel, in float64.

CONVOLUTIONS = aten.conv1d, aten.conv2d, aten.conv3d
TRANSPOSED = aten.conv_transpose1d, aten.conv_transpose2d, aten.conv_transpose3d
ARITHMETIC = {
    (aten.mul, aten.mul_): lambda c: (c, torch.zeros_like(c)),
    (aten.div, aten.div_): lambda c: (1 / c, torch.zeros_like(c)),
    (aten.add, aten.add_): lambda c: (torch.ones_like(c), c),
    (aten.sub, aten.sub_): lambda c: (torch.ones_like(c), -c),
}


def fold(graph: Graph, constants: Constants) -> None:
    for node in list(graph.nodes):
        layer = node.args[0] if node.args else None
        if not isinstance(layer, Node) or not _is_foldable(layer, constants):
            continue
        readers = [user for user in layer.users if operator_of(user) is not aten.sym_size]
        affine = _affine(node, layer.meta["val"], constants) if readers == [node] else None
        if affine is not None and all(values.isfinite().all() for values in affine):
            _absorb(layer, affine, constants)
            node.replace_all_uses_with(layer)
            graph.erase_node(node)


def operator_of(node: Node) -> object:
    """The operator, whichever of its overloads the node calls."""
    return getattr(node.target, "overloadpacket", None)


def _is_foldable(layer: Node, constants: Constants) -> bool:
    """Whether it has fixed weights, and its output has the channels on axis 1."""
    kind = operator_of(layer)
    if kind not in (aten.linear, *CONVOLUTIONS, *TRANSPOSED) or layer.kwargs:
        return False
    if not all(part is None or part in constants for part in layer.args[1:3]):
        return False
    return layer.meta["val"].dim() == constants.tensor(layer.args[1]).dim()


def _affine(node: Node, y: torch.Tensor, constants: Constants) -> Affine | None:
    """What a node does to the channels of y, if that is all that it does."""
    if any(other not in constants for other in node.all_input_nodes[1:]):
        return None
    if node.target is aten.batch_norm.default:
        _, weight, bias, mean, variance, training, _, eps, _ = node.args
        if training:
            return None
        scale = (constants.tensor(variance).double() + cast(float, eps)).rsqrt()
        scale = scale if weight is None else scale * constants.tensor(weight)
        shift = -scale * constants.tensor(mean)
        return scale, shift if bias is None else shift + constants.tensor(bias)
    for kinds, rule in ARITHMETIC.items():
        if operator_of(node) in kinds and not node.kwargs and node.args[1] in constants:
            values = constants.tensor(node.args[1])
            per_channel = (1, y.shape[1]) + (1,) * (y.dim() - 2)
            if (
                values.dtype == y.dtype
                and (1,) * (y.dim() - values.dim()) + values.shape == per_channel
            ):
                return rule(values.flatten().double())
    return None


def _absorb(layer: Node, affine: Affine, constants: Constants) -> None:
    scale, shift = affine
    x, old_weight, old_bias = (*layer.args, None)[:3]
    weight = constants.tensor(old_weight)
    factors = scale[:, None]
    if operator_of(layer) in TRANSPOSED:  # Its filter is [inputs, outputs of one group, ...].
        by_group = scale.view(-1, weight.shape[1])
        factors = by_group.repeat_interleave(len(weight) // len(by_group), 0)
    factors = factors.view(*factors.shape, *[1] * (weight.dim() - 2))
    bias = shift if old_bias is None else shift + scale * constants.tensor(old_bias)
    with layer.graph.inserting_before(layer):
        new = [constants.add(layer.graph, t.to(weight.dtype)) for t in (weight * factors, bias)]
    layer.args = (x, *new, *layer.args[3:])
