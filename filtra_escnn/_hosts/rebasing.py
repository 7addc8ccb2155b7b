"""Giving a layer another basis, while it keeps its class, hooks and own attributes."""

from collections.abc import Callable, Mapping, Sequence

import torch

from .._conv.options import HARMONIC, use_basis
from .._torch import own_buffers, own_modules, own_parameters
from .host import Host, layer_name
from .layers import EXPANDED, geometry_arguments, geometry_of, marker_of
from .protocols import HostLayer

Option = str | float | Sequence[float] | Callable | None  # Of a basis, or its algorithm.
_STOCK_STATE = *EXPANDED, "bias_expansion", "_rings", "_sigma", "_maximum_frequency"
IGNORED = "_ignored_options"
_OUR_STATE = "basis", "interpolation", "algorithm", "isotropic", "_convolution"
_TORCH_STATE = frozenset(vars(torch.nn.Module()))


class IgnoredOptions(dict[str, object]):
    """The `sigma` and so on that a block had a layer ignore. A pickle could not hold a lambda."""

    def __deepcopy__(self, memo: dict[int, object]) -> "IgnoredOptions":
        return self

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return dict, ()


def host_class(host: Host, layer: HostLayer) -> type[HostLayer]:
    return vars(host.nn)[layer_name(layer)]


def require_plain_weights(name: str, layer: HostLayer) -> None:
    if "weights" not in own_parameters(layer) or layer.weights.is_meta:
        raise ValueError(
            f"layer {name!r} has no plain weights, so its basis cannot change; take it off the "
            "meta device, and remove any pruning or parametrisation first"
        )


def empty_like(
    host: Host, layer: HostLayer, basis: str, options: Mapping[str, Option]
) -> HostLayer:
    """A layer of the same types and geometry, in another basis."""
    arguments, geometry = geometry_arguments(layer), geometry_of(layer)
    if basis == HARMONIC and geometry.dimensions and geometry.before == geometry.after:
        arguments["padding"] = layer.padding if isinstance(layer.padding, int) else geometry.before
        arguments["dilation"] = geometry.dilation
    if not geometry.dimensions:
        algorithm = options.get("algorithm")
        options = (
            {"algorithm": "auto" if algorithm == "fourier" else algorithm} if algorithm else {}
        )
    with use_basis(HARMONIC):  # Whatever block the caller is in.
        return host_class(host, layer)(
            layer.in_type,
            layer.out_type,
            **arguments,
            bias=layer.bias is not None,
            initialize=False,
            basis=basis,
            device=layer.weights.device,
            dtype=layer.weights.dtype,
            **{"isotropic": layer.isotropic is True, **options},
        )


def replace_basis(layer: HostLayer, fresh: HostLayer) -> None:
    marker = marker_of(layer)
    for name in (*_STOCK_STATE, *_OUR_STATE, *([marker.key] if marker else [])):
        vars(layer).pop(name, None)
        own_buffers(layer).pop(name, None)
    fresh.eval()  # This is when a stock layer makes its filter.
    fresh.basisexpansion.train(layer.training)
    vars(layer).update({name: vars(fresh)[name] for name in vars(fresh).keys() - _TORCH_STATE})
    own_parameters(layer).update(own_parameters(fresh))
    own_buffers(layer).update(own_buffers(fresh))
    own_modules(layer).update(own_modules(fresh))
