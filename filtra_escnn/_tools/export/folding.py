"""Folding batch normalisation, and any other fixed scale or shift, into the layer before it."""

from collections.abc import Callable

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from .precomputing import Precomputed, origin_of

aten = torch.ops.aten
# A scale and a shift for each channel: float64, on the CPU.
Affine = tuple[torch.Tensor, torch.Tensor]

CONVOLUTIONS = aten.conv1d, aten.conv2d, aten.conv3d
TRANSPOSED = aten.conv_transpose1d, aten.conv_transpose2d, aten.conv_transpose3d
ARITHMETIC = aten.mul, aten.mul_, aten.div, aten.div_, aten.add, aten.add_, aten.sub, aten.sub_


def fold(graph: Graph, known: Precomputed, allows: Callable[[Node, torch.Tensor], bool]) -> None:
    """`allows` says whether a layer may take a scale."""
    for node in list(graph.nodes):
        varying = [other for other in node.all_input_nodes if other not in known]
        if len(varying) != 1 or not _is_foldable(layer := varying[0], known):
            continue
        if readers(layer) != [node] or not _is_affine(node, layer, known):
            continue
        affine = _scale_and_shift(node.target, node, layer, known)
        if all(values.isfinite().all() for values in affine) and allows(layer, affine[0]):
            _absorb(layer, node, affine, known)
            node.replace_all_uses_with(layer)
            graph.erase_node(node)


def operator_of(node: Node) -> Callable | None:
    """The operator, whichever of its overloads the node calls."""
    return getattr(node.target, "overloadpacket", None)


def readers(node: Node) -> list[Node]:
    """The users of its values, and not only of its shape."""
    return [user for user in node.users if operator_of(user) is not aten.sym_size]


def _is_foldable(layer: Node, known: Precomputed) -> bool:
    """Whether it has fixed weights, and its output has the channels on axis 1."""
    kind = operator_of(layer)
    if kind not in (aten.linear, *CONVOLUTIONS, *TRANSPOSED) or layer.kwargs:
        return False
    if not all(part is None or part in known for part in layer.args[1:3]):
        return False
    return layer.meta["val"].dim() == known[layer.args[1]].dim()


def _is_affine(node: Node, layer: Node, known: Precomputed) -> bool:
    """Whether a node, whose other inputs are known, only scales and shifts each channel."""
    kind, y = operator_of(node), layer.meta["val"]
    if node.kwargs or node.args.count(layer) != 1:
        return False
    if kind is aten.batch_norm:
        return node.args[0] is layer and not node.args[5]  # Training.
    if not (kind is aten.addcmul or (kind in ARITHMETIC and node.args[0] is layer)):
        return False
    others = [known.get(other) for other in node.args if other is not layer]
    return all(
        values is not None
        and values.dtype == y.dtype
        and (1,) * (y.dim() - values.dim()) + values.shape == _one_pixel(y)
        for values in others
    )


def _one_pixel(y: torch.Tensor) -> tuple[int, ...]:
    return 1, int(y.shape[1]), *[1] * (y.dim() - 2)


def _scale_and_shift(function: Callable, node: Node, layer: Node, known: Precomputed) -> Affine:
    """Its slope and its value at zero."""

    def apply(y: torch.Tensor) -> torch.Tensor:
        values = map_arg(node.args, lambda n: y.clone() if n is layer else known[n].cpu().double())
        return function(*values)

    zeros = torch.zeros(_one_pixel(layer.meta["val"]), dtype=torch.float64, device="cpu")
    shift, slope, *_ = torch.func.vjp(apply, zeros)
    return slope(torch.ones_like(zeros))[0].flatten(), shift.flatten()


def _absorb(layer: Node, node: Node, affine: Affine, known: Precomputed) -> None:
    scale, shift = affine
    x, old_weight, old_bias = (*layer.args, None)[:3]
    weight = known[old_weight]
    factors = scale[:, None]
    if operator_of(layer) in TRANSPOSED:  # Its filter is [inputs, outputs of one group, ...].
        by_group = scale.view(-1, weight.shape[1])
        factors = by_group.repeat_interleave(len(weight) // len(by_group), 0)
    factors = factors.view(*factors.shape, *[1] * (weight.dim() - 2))
    bias = shift if old_bias is None else shift + scale * known[old_bias].cpu()
    graph, origin = layer.graph, origin_of([*layer.all_input_nodes, *node.all_input_nodes])
    with graph.inserting_before(layer):
        new = [known.add(graph, t.to(weight), origin) for t in (weight.cpu() * factors, bias)]
    layer.args = (x, *new, *layer.args[3:])
