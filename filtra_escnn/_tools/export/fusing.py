"""The fast export: a dense graph's equivariant layers and pools become this package's modules."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.node import Argument, Target

from ..._conv.fixed import FORMAT, Description, FixedConvolution
from ..._conv.geometry import Geometry
from ..._fourier.plan import Plan
from ..._hosts.host import layers
from ..._hosts.layers import new_convolution
from ..._native.pools import CompiledPool
from ..._torch import named_arguments
from .folding import CONVOLUTIONS, TRANSPOSED, operator_of, readers
from .memory import allocator, changed_by
from .precomputing import Precomputed

aten = torch.ops.aten
# For each operator, its kind of pool, and the arguments of that. Any others must be defaults.
POOLS: dict[Target, tuple[str, str]] = {
    **dict.fromkeys(
        (aten.max_pool2d.default, aten.max_pool3d.default),
        ("max", "kernel_size stride padding dilation ceil_mode"),
    ),
    **dict.fromkeys(
        (aten.avg_pool2d.default, aten.avg_pool3d.default),
        ("average", "kernel_size stride padding ceil_mode"),
    ),
    **dict.fromkeys(
        (aten.upsample_bilinear2d.vec, aten.upsample_trilinear3d.vec),
        ("bilinear", "output_size scale_factors align_corners"),
    ),
}


class Symmetric(NamedTuple):
    """A layer's filter, and the plans that hold for it."""

    filter: Tensor
    geometry: Geometry
    plans: list[Plan]

    def is_in(self, node: Node, known: Precomputed) -> bool:
        given, geometry = named_arguments(node), self.geometry
        if given["weight"] not in known or not (given["bias"] is None or given["bias"] in known):
            return False
        found = known[given["weight"]]
        if (found.shape, found.dtype) != (self.filter.shape, self.filter.dtype):
            return False
        wanted = geometry.groups, [geometry.dilation] * geometry.dimensions
        return (
            ("output_padding" in given) == (geometry.output_padding is not None)
            and (given.get("groups", 1), given.get("dilation", [])) == wanted
            and not isinstance(given.get("padding"), str)
            and bool((found - self.filter).abs().max() <= 1e-6 * self.filter.abs().max())
        )

    def allows(self, scale: Tensor) -> bool:
        """Whether the filter stays equivariant when each output channel is scaled like this."""
        by_group = scale.view(self.geometry.groups, -1)
        is_transposed = self.geometry.output_padding is not None
        sides = [plan.sources if is_transposed else plan.targets for plan in self.plans]
        by_field = [by_group[:, fields.channels] for side in sides for fields in side]
        return all(bool((each == each[..., :1]).all()) for each in by_field)


class Fuser:
    def __init__(self, model: torch.nn.Module, algorithm: str) -> None:
        self._algorithm, self._layers = algorithm, []
        for _, layer, host in layers(model) if algorithm != "dense" else ():
            convolution = new_convolution(host, layer, algorithm)
            if not isinstance(convolution.plans, str):
                kernel = convolution.dense.expand(layer)[0]
                self._layers.append(Symmetric(kernel, convolution.geometry, convolution.plans))

    def recognise(self, graph: Graph, known: Precomputed) -> dict[Node, Symmetric]:
        """By their filters, which only folding changes."""
        return {
            node: layer
            for node in graph.nodes
            if operator_of(node) in (aten.linear, *CONVOLUTIONS, *TRANSPOSED)
            if (layer := next((each for each in self._layers if each.is_in(node, known)), None))
        }

    def fuse(
        self, graph: Graph, known: Precomputed, found: dict[Node, Symmetric]
    ) -> dict[str, torch.nn.Module]:
        """Returns the modules that the graph now calls."""
        modules: dict[str, torch.nn.Module] = {}
        for node in list(graph.nodes) if self._algorithm != "dense" else ():
            if node in found:
                residual = _take_sum(node)
                module = self._fixed(node, known, found[node], _take_relu(node))
                _call(modules, node, module, [node.args[0], *residual])
            elif node.target in POOLS and len(node.all_input_nodes) == 1:
                for pool in _pools(node):
                    _call(modules, node, pool, node.args[:1])
        return modules

    def _fixed(
        self, node: Node, known: Precomputed, layer: Symmetric, rectifies: bool
    ) -> FixedConvolution:
        given = named_arguments(node)
        weights, geometry = known[given["weight"]], layer.geometry
        window: dict[str, Argument] = {"padding_mode": "zeros", "kernel_size": geometry.kernel_size}
        window |= {k: _plain(v) for k, v in given.items() if k not in ("input", "weight", "bias")}
        is_transposed = geometry.output_padding is not None
        channels = weights.shape[1] * geometry.groups if is_transposed else len(weights)
        bias = weights.new_zeros(channels) if given["bias"] is None else known[given["bias"]]
        keys = [plan.key for plan in layer.plans]
        description = Description(
            format=FORMAT,
            geometry=window,
            plans=keys,
            algorithm=self._algorithm,
            rectifies=rectifies,
        )
        return FixedConvolution(description, weights, bias)


def _take_sum(layer: Node) -> list[Node]:
    """Remove a sum with an earlier value that follows a layer, and return that value."""
    node = _only_reader(layer)
    if node is None or node.target not in (aten.add.Tensor, aten.add_.Tensor) or node.kwargs:
        return []
    others = [other for other in node.all_input_nodes if other is not layer]
    if len(others) != 1 or not others[0] < layer or not _is_like(others[0], layer):
        return []
    is_overwritten = node.target is aten.add_.Tensor and node.args[0] is not layer
    if is_overwritten and not _is_private(others[0], node):
        return []
    between = layer.next
    while between is not node:
        if changed_by(between):
            return []
        between = between.next
    _skip(node, layer)
    return others


def _is_like(other: Node, layer: Node) -> bool:
    value = other.meta.get("val")
    return isinstance(value, Tensor) and value.dtype == layer.meta["val"].dtype


def _is_private(value: Node, reader: Node) -> bool:
    """Whether nothing else would see a change to it."""
    is_new = value.op.startswith("call") and allocator(value) is value
    return is_new and readers(value) == [reader]


def _take_relu(layer: Node) -> bool:
    node = _only_reader(layer)
    if node is None or operator_of(node) not in (aten.relu, aten.relu_):
        return False
    _skip(node, layer)
    return True


def _only_reader(layer: Node) -> Node | None:
    found = readers(layer)
    return found[0] if len(found) == 1 else None


def _skip(node: Node, layer: Node) -> None:
    node.replace_all_uses_with(layer)
    node.graph.erase_node(node)


def _pools(node: Node) -> Iterator[CompiledPool]:
    kind, names = POOLS[node.target]
    given = {name: _plain(value) for name, value in named_arguments(node).items()}
    if given.get("count_include_pad", True) and given.get("divisor_override") is None:
        given["stride"] = given.get("stride") or given.get("kernel_size")
        yield CompiledPool(kind, *(given[name] for name in names.split()))


def _plain(value: Argument) -> Argument:
    """torch takes a list of one number for every axis."""
    if not isinstance(value, list):
        return value
    return value[0] if len(value) == 1 else tuple(value)


def _call(
    modules: dict[str, torch.nn.Module],
    node: Node,
    module: torch.nn.Module,
    arguments: Sequence[Argument],
) -> None:
    """Make a node call a module. A layer that is called twice keeps one filter."""
    name = next((name for name, other in modules.items() if _is_same(module, other)), node.name)
    modules.setdefault(name, module)
    node.op, node.target, node.args, node.kwargs = "call_module", name, tuple(arguments), {}


def _is_same(first: torch.nn.Module, second: torch.nn.Module) -> bool:
    if not (isinstance(first, FixedConvolution) and isinstance(second, FixedConvolution)):
        return False
    pairs = zip(first.buffers(), second.buffers(), strict=True)
    return first.description == second.description and all(a.equal(b) for a, b in pairs)
