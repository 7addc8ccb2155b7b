"""Moving a trained model to another basis."""

from typing import Any

import numpy as np
import torch

from .._conv.geometry import geometry_of, is_transposed, margins
from .._conv.options import (
    HARMONIC,
    HARMONIC_ARGUMENTS,
    checked_options,
    use_basis,
    warn_continuous,
)
from .._conv.parameters import is_filtra
from .._hosts.construct import set_algorithm
from .._hosts.host import Host, convolutions
from .._hosts.rebasing import replace_basis
from .copying import Model, copy_model


def convert(model: Model, basis: str, **options: Any) -> tuple[Model, dict[str, float]]:
    """Copy a model, with each convolution the least-squares fit of its old filter in a new basis.

    Args:
        model: any module, from either host and in any basis. It is left as it was.
        basis: "filtra-full" (the one to convert to), "filtra" or "harmonic".
        options: `interpolation` and `algorithm`; for "harmonic", also `sigma`, `rings` and so on.

    Returns:
        The copy, and each layer's residual ‖new filter − old filter‖ / ‖old filter‖ by name.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; use a torch.nn.Module")
    known = ("interpolation", "algorithm") + (HARMONIC_ARGUMENTS if basis == HARMONIC else ())
    checked_options(basis, options.get("interpolation"), options.get("algorithm"))
    for name in options.keys() - known:
        raise TypeError(
            f"{name}={options[name]!r} is not an option for basis={basis!r}; use {', '.join(known)}"
        )

    converted = copy_model(model)
    residuals: dict[str, float] = {}
    # Old parameter → new, so that layers which shared one still do.
    successors: dict[torch.Tensor, torch.nn.Parameter] = {}
    layers = list(convolutions(converted))
    if basis != HARMONIC and any(host.is_continuous(layer.in_type) for _, layer, host in layers):
        warn_continuous(basis, stacklevel=3)
        layers = [entry for entry in layers if not entry[2].is_continuous(entry[1].in_type)]
    for name, layer, host in layers:
        if "weights" not in layer._parameters or layer.weights.is_meta:
            raise ValueError(
                f"layer {name!r} has no plain weights to convert; load them, and remove any "
                "pruning or parametrisation first"
            )
        if basis == HARMONIC and not is_filtra(layer) and options.keys() <= {"algorithm"}:
            residuals[name] = 0.0  # It keeps its own rings and cut-offs.
            if options.get("algorithm"):
                set_algorithm(host, layer, options["algorithm"])
            continue
        with torch.no_grad():
            residuals[name] = _refit(layer, host, basis, options, successors)
    return converted, residuals


def _refit(
    layer: Any,
    host: Host,
    basis: str,
    options: dict[str, Any],
    successors: dict[torch.Tensor, torch.nn.Parameter],
) -> float:
    fresh = _empty_like(layer, host, basis, options)
    # The host's own expansion: a subclass that changes its filter will do so again.
    expand = host.convolutions[is_transposed(layer)].expand_parameters
    kernel, bias = expand(layer)
    exact = kernel.to("cpu", torch.float64).flatten(2)
    weights = _fit_filtra(fresh, exact) if is_filtra(fresh) else _fit_harmonic(fresh, host, exact)
    values = {"weights": weights}
    if bias is not None:
        columns, wanted = (t.to("cpu", torch.float64) for t in (fresh.bias_expansion, bias))
        values["bias"] = torch.linalg.solve(columns.T @ columns, columns.T @ wanted)
    for name, value in values.items():
        old = getattr(layer, name)
        new = torch.nn.Parameter(value.to(old), old.requires_grad)
        if old in successors and torch.equal(successors[old], new):
            new = successors[old]
        successors[old] = new
        setattr(fresh, name, new)
    replace_basis(layer, fresh)
    error = (expand(layer)[0].to("cpu", torch.float64).flatten(2) - exact).norm()
    return float(error / exact.norm()) if error != 0 else 0.0


def _empty_like(layer: Any, host: Host, basis: str, options: dict[str, Any]) -> Any:
    geometry = geometry_of(layer)
    if basis == HARMONIC and isinstance(layer.padding, str):
        left, right, _, _ = margins(layer)
        if left != right:
            raise ValueError(
                f"padding='same' at kernel_size={layer.kernel_size} is uneven, which the harmonic "
                "layer cannot be; use a number"
            )
        geometry["padding"] = left
    with use_basis(HARMONIC):  # Whatever block the caller is in.
        return host.convolutions[is_transposed(layer)](
            layer.in_type,
            layer.out_type,
            **geometry,
            bias=layer.bias is not None,
            initialize=False,
            basis=basis,
            device=layer.weights.device,
            dtype=layer.weights.dtype,
            **options,
        )


def _fit_filtra(layer: Any, kernel: torch.Tensor) -> torch.Tensor:
    if is_transposed(layer):
        kernel = kernel.unflatten(0, (layer.groups, -1)).transpose(1, 2).flatten(0, 1)
    return layer.basisexpansion.fit(kernel)


def _fit_harmonic(layer: Any, host: Host, kernel: torch.Tensor) -> torch.Tensor:
    if is_transposed(layer):
        kernel = kernel.transpose(0, 1)
    weights = kernel.new_zeros(layer.weights.shape)
    for block in host.harmonic_blocks(layer):
        count, out_size, in_size, area = block.elements.shape
        rows = _channels(layer.out_type, block.out_name, kernel.shape[0])
        columns = _channels(layer.in_type, block.in_name, kernel.shape[1])
        pairs = kernel[rows][:, columns].view(-1, out_size, len(columns) // in_size, in_size, area)
        # The elements were sampled in float32, so smaller singular values are noise.
        inverse = torch.linalg.pinv(block.elements.to(kernel).reshape(count, -1), rtol=1e-5)
        weights[block.weights] = (pairs.transpose(1, 2).flatten(2) @ inverse).flatten()
    return weights


def _channels(field_type: Any, name: str, limit: int) -> np.ndarray:
    """The channels of the fields of one name. With groups, a filter holds only the first few."""
    fields = field_type.representations
    named = np.repeat([field.name == name for field in fields], [field.size for field in fields])
    return np.flatnonzero(named[:limit])
