"""A host's layer holds one `Convolution`, and its patched methods delegate to it.

A layer that asks for nothing holds none, and runs the host's own code.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from .._basis.basis import Basis, FiltraBasis
from .._conv.checkpoint import Marker
from .._conv.convolution import Convolution
from .._conv.geometry import ORDINARY, TRANSPOSED, Geometry
from .._conv.isotropy import turned_axes
from .._conv.options import describe
from .._math.bases import HARMONIC
from .._torch import own_buffers
from .filtra import FiltraBasisExpansion
from .harmonic import HarmonicBasis, unshare
from .host import (
    Host,
    Replacement,
    host_of,
    is_convolution,
    layer_name,
    replacing,
)
from .protocols import HostLayer

# What a stock layer stores in eval mode. Ours work these out on request.
EXPANDED = "filter", "matrix", "expanded_bias"


def convolution_of(layer: torch.nn.Module) -> Convolution | None:
    return layer.__dict__.get("_convolution")


def marker_of(layer: torch.nn.Module) -> Marker | None:
    convolution = convolution_of(layer)
    return None if convolution is None else convolution.marker


def is_filtra(layer: torch.nn.Module) -> bool:
    convolution = convolution_of(layer)
    return convolution is not None and isinstance(convolution.basis, FiltraBasis)


def refresh_marker(layer: HostLayer) -> None:
    """Vouch for the weights: they are the layer's own, or a checkpoint's that has been checked."""
    convolution = convolution_of(layer)
    if convolution is not None and (marker := convolution.marker):
        layer.register_buffer(marker.key, marker.tensor(layer.weights))
        convolution.basis.was_empty = layer.weights.is_meta


def geometry_arguments(layer: HostLayer) -> dict[str, object]:
    """By the layer's class: a subclass may use the other names for itself."""
    if not is_convolution(layer):
        return {}
    names = TRANSPOSED if layer_name(layer).endswith("Transposed") else ORDINARY
    return {name: vars(layer)[name] for name in names}


def geometry_of(layer: HostLayer, **changes: object) -> Geometry:
    given = geometry_arguments(layer) | changes
    return Geometry.of(given, layer.in_type.gspace.dimensionality)


def new_convolution(host: Host, layer: HostLayer, algorithm: str) -> Convolution:
    """One that would run this layer, be it ours or a stock one. The layer is not changed."""
    geometry, expansion = geometry_of(layer), layer.basisexpansion
    basis: Basis
    if isinstance(expansion, FiltraBasisExpansion):
        expansion._follow(layer.weights)
        basis = FiltraBasis(expansion._expansion, geometry.groups)
    else:
        basis = HarmonicBasis(host, layer, geometry)
    basis.was_empty = layer.weights.is_meta
    turned: tuple[bool, ...] = ()
    if layer.isotropic is True and geometry.dimensions:
        turned = turned_axes(np.array([g for _, g in host.elements(layer.in_type.gspace, (), ())]))
    return Convolution(geometry, basis, algorithm, turned)


def attach(host: Host, layer: HostLayer, algorithm: str) -> Convolution:
    """Have a `Convolution` run this layer from now on."""
    is_harmonic = not isinstance(layer.basisexpansion, FiltraBasisExpansion)
    if is_harmonic:
        unshare(layer.basisexpansion)
    convolution = new_convolution(host, layer, algorithm)
    # Until it has values, a loader expects the host's own buffers, which a marked checkpoint lacks.
    if convolution.marker or not convolution.basis.was_empty:
        drop_expanded(layer)
    if is_harmonic and not convolution.basis.was_empty:  # Another may have moved the shared blocks.
        layer.basisexpansion.to(layer.weights)
    vars(layer).update(_convolution=convolution, algorithm=algorithm)
    return convolution


def set_isotropic(host: Host, layer: HostLayer, isotropic: bool) -> Convolution:
    """The layer keeps its basis and its weights."""
    convolution = convolution_of(layer)
    if convolution is not None and convolution.marker is not None:
        del own_buffers(layer)[convolution.marker.key]
    vars(layer)["isotropic"] = isotropic
    convolution = attach(host, layer, "dense" if convolution is None else convolution.algorithm)
    refresh_marker(layer)
    return convolution


def drop_expanded(layer: HostLayer) -> None:
    for name in EXPANDED:
        own_buffers(layer).pop(name, None)
        vars(layer).pop(name, None)


def delegate(ours: Callable) -> Replacement:
    """A method that calls `ours(layer, convolution, ...)`, or the host's own on a stock layer."""

    def method(
        host: Host, stock: Callable, layer: HostLayer, *args: object, **keywords: object
    ) -> object:
        convolution = convolution_of(layer)
        if convolution is None:
            return stock(layer, *args, **keywords)
        return ours(layer, convolution, *args, **keywords)

    return replacing(method)


def train(layer: HostLayer, convolution: Convolution, mode: bool = True) -> HostLayer:
    convolution.forget()
    return torch.nn.Module.train(layer, mode)


def export(layer: HostLayer, convolution: Convolution) -> torch.nn.Module:
    with torch.no_grad():
        operands = layer.expand_parameters()
    if convolution.isotropy is None:
        return convolution.dense.module(*operands)
    return convolution.isotropy.module(convolution.dense, *operands)


def torch_convolution(layer: HostLayer) -> torch.nn.Module:
    """The torch module with the outputs of any layer that takes `basis=`, and its own storage."""
    host = host_of(layer)
    if host is None:
        raise TypeError(f"layer is a {type(layer).__name__}; use a layer of escnn or e2cnn")
    return export(layer, convolution_of(layer) or new_convolution(host, layer, "dense"))


def output_shape(
    layer: HostLayer, convolution: Convolution, input_shape: Sequence[int]
) -> tuple[int, ...]:
    geometry = convolution.given_geometry
    if len(input_shape) != 2 + geometry.dimensions or input_shape[1] != layer.in_type.size:
        raise ValueError(
            f"input_shape={tuple(input_shape)} does not fit this layer; "
            f"use (batch, {layer.in_type.size}) and {geometry.dimensions} more sizes"
        )
    return input_shape[0], layer.out_type.size, *geometry.output_size(input_shape[2:])


@replacing
def extra_repr(host: Host, stock: Callable, layer: HostLayer) -> str:
    basis = (layer.basis, layer.interpolation) if is_filtra(layer) else (HARMONIC, None)
    ours = [describe(*basis, layer.isotropic is True)] if marker_of(layer) else []
    return ", ".join(filter(None, [stock(layer), *ours]))


def check_equivariance(
    layer: HostLayer,
    convolution: Convolution,
    atol: float = 0.1,
    rtol: float = 0.1,
    assertion: bool = True,
    verbose: bool = True,
    device: str = "cpu",
) -> list[tuple[str, float]]:
    """The host's check, on plane waves. Errors are relative, and may reach atol + rtol."""
    from .. import equivariance_error

    report = equivariance_error(layer, size=2 * (convolution.geometry.span + 8) + 1)
    if verbose:
        print(report)
    if assertion:
        report.require(atol + rtol, atol + rtol)
    return [(element.name, element.error) for element in report.elements]


@torch.no_grad()
def fitted_parameters(
    layer: HostLayer, convolution: Convolution, kernel: Tensor, bias: Tensor | None
) -> dict[str, Tensor]:
    """The `weights` and `bias`, in float64, with which a layer responds most like these."""
    taps = kernel.cpu().double().reshape(*kernel.shape[:2], -1)
    values = {"weights": convolution.basis.fit(layer, convolution.dense.oriented(taps))}
    if bias is not None and layer.bias is not None:
        columns = convolution.basis.bias_matrix(layer).cpu().double()
        values["bias"] = torch.linalg.solve(columns.T @ columns, columns.T @ bias.cpu().double())
    return values
