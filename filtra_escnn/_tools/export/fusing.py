"""The fast export: a dense graph's equivariant layers and pools become this package's modules."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.node import Argument, Target

from ..._basis.basis import FiltraBasis
from ..._conv.convolution import Convolution
from ..._conv.fixed import FORMAT, FixedConvolution, ForeignFilter, StoredLayer
from ..._conv.spans import stored_recipe
from ..._hosts.host import layers
from ..._hosts.layers import new_convolution
from ..._native.pools import CompiledPool
from ..._torch import named_arguments
from .folding import CONVOLUTIONS, TRANSPOSED, operator_of, readers
from .joining import join
from .memory import allocators, changed_by
from .precomputing import Origin, Precomputed, origin_of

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
    """A layer's filter, and what knows its basis and its plans."""

    filter: Tensor
    convolution: Convolution
    name: str

    def is_in(self, node: Node, known: Precomputed) -> bool:
        given, geometry = named_arguments(node), self.convolution.geometry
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
        by_field = [scale[fields.channels] for fields in self.convolution.basis.targets]
        return all(bool((each == each[:, :1]).all()) for each in by_field)

    def owns(self, node: Node) -> bool:
        return any(step.startswith(f"{self.name}.") for step in origin_of(node.all_input_nodes))


class Fuser:
    def __init__(self, model: torch.nn.Module, name: str, algorithm: str) -> None:
        self._algorithm, self._layers = algorithm, []
        for key, layer, host in layers(model) if algorithm != "dense" else ():
            convolution = new_convolution(host, layer, algorithm)
            if isinstance(convolution.basis, FiltraBasis) or isinstance(convolution.plans, list):
                kernel = convolution.dense.expand(layer)[0]
                self._layers.append(Symmetric(kernel, convolution, f"{name}.{key}".rstrip(".")))

    def recognise(self, graph: Graph, known: Precomputed) -> dict[Node, Symmetric]:
        """By their filters, which only folding changes. Among equal ones, by their tensors."""
        return {
            node: max(equal, key=lambda layer: layer.owns(node))
            for node in graph.nodes
            if operator_of(node) in (aten.linear, *CONVOLUTIONS, *TRANSPOSED)
            if (equal := [layer for layer in self._layers if layer.is_in(node, known)])
        }

    def fuse(
        self, graph: Graph, known: Precomputed, found: dict[Node, Symmetric]
    ) -> dict[str, torch.nn.Module]:
        """Returns the modules that the graph now calls."""
        modules: dict[str, torch.nn.Module] = {}
        related: dict[Origin, list[str]] = defaultdict(list)
        for node in list(graph.nodes) if self._algorithm != "dense" else ():
            if node in found and (layer := self._fixed(node, known, found[node].convolution)):
                names, residual = related[origin_of(node.all_input_nodes)], _take_sum(node)
                layer.description["rectifies"] = _take_relu(node)
                # A layer that is called twice keeps one module.
                names.append(next((n for n in names if _is_same(layer, modules[n])), node.name))
                modules.setdefault(names[-1], layer)
                _call(node, names[-1], [node.args[0], *residual])
            elif node.target in POOLS and len(node.all_input_nodes) == 1:
                for pool in _pools(node):
                    modules[node.name] = pool
                    _call(node, node.name, node.args[:1])
        if self._algorithm != "fastest":  # A run would overrule its trials.
            join(graph, known, modules)
        return modules

    def _fixed(
        self, node: Node, known: Precomputed, convolution: Convolution
    ) -> FixedConvolution | None:
        """None if its weights would lose precision, as a float64 harmonic layer's may."""
        given, basis, plans = named_arguments(node), convolution.basis, convolution.plans
        weights, geometry = known[given["weight"]], convolution.geometry
        window: dict[str, Argument] = {"padding_mode": "zeros", "kernel_size": geometry.kernel_size}
        window |= {k: _plain(v) for k, v in given.items() if k not in ("input", "weight", "bias")}
        is_transposed = geometry.output_padding is not None
        channels = weights.shape[1] * geometry.groups if is_transposed else len(weights)
        bias = weights.new_zeros(channels) if given["bias"] is None else known[given["bias"]]
        description = StoredLayer(
            format=FORMAT,
            geometry=window,
            dimensions=geometry.dimensions,
            plans=[] if isinstance(plans, str) else [plan.key for plan in plans],
            recipe=stored_recipe(basis.expansion.recipe)
            if isinstance(basis, FiltraBasis)
            else None,
            algorithm=self._algorithm,
            rectifies=False,
        )
        try:
            return FixedConvolution(description, weights, bias)
        except ForeignFilter:
            return None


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
    is_new = value.op.startswith("call") and allocators(value) == {value}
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


def _call(node: Node, name: str, arguments: Sequence[Argument]) -> None:
    """Make a node call a module."""
    node.op, node.target, node.args, node.kwargs = "call_module", name, tuple(arguments), {}


def _is_same(first: torch.nn.Module, second: torch.nn.Module) -> bool:
    pairs = zip(first.parameters(), second.parameters(), strict=True)
    return first.description == second.description and all(a.equal(b) for a, b in pairs)
