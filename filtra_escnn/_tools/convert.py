"""Moving a trained model to another basis."""

import math
import warnings
from collections.abc import Mapping

import torch
from torch import Tensor

from .._conv.options import HARMONIC, HARMONIC_ARGUMENTS, checked_options
from .._hosts.expansion import why_no_basis
from .._hosts.host import Host, is_other_layer, layers
from .._hosts.layers import fitted_parameters, is_filtra, new_convolution
from .._hosts.protocols import HostLayer
from .._hosts.rebasing import empty_like, host_class, replace_basis
from .._torch import own_parameters
from .copying import Model, copy_model
from .filters import response_gap

# Features after a ReLU are rougher than images, so the outputs change about three times as much.
LARGE_RESIDUAL = 0.02


def convert(model: Model, basis: str, **options: object) -> tuple[Model, dict[str, float]]:
    """Copy a model into another basis, with filters that respond as nearly as possible as before.

    Args:
        model: any module, from either host and in any basis. It is left as it was.
        basis: "filtra-smooth" or "filtra-full" (those to convert to), "filtra" or "harmonic".
        options: `interpolation` and `algorithm`; for "harmonic", also `sigma`, `rings` and so on.

    Returns:
        The copy, and each layer's residual by name: the relative change of its response to typical
        images. If the residuals come to more than 0.02 in quadrature, a warning says so.

    >>> import filtra_escnn
    >>> from escnn import gspaces, nn
    >>> space = gspaces.rot2dOnR2(4)
    >>> fields = space.type(space.regular_repr)
    >>> model = nn.SequentialModule(nn.R2Conv(fields, fields, 3))
    >>> converted, residuals = filtra_escnn.convert(model, "filtra-full")
    >>> converted[0].basis, residuals["0"] < 1e-5
    ('filtra-full', True)
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; use a torch.nn.Module")
    known = ("interpolation", "algorithm") + (HARMONIC_ARGUMENTS if basis == HARMONIC else ())
    for name in options.keys() - known:
        raise TypeError(
            f"{name}={options[name]!r} is not an option for basis={basis!r}; use {', '.join(known)}"
        )
    checked_options(basis, *map(options.get, known[:2]))  # type: ignore[arg-type]

    converted = copy_model(model)
    residuals: dict[str, float] = {}
    # Old parameter → new, so that layers which shared one still do.
    successors: dict[Tensor, torch.nn.Parameter] = {}
    skipped = {
        f"{type(module).__name__} has no FILTRA basis"
        for module in converted.modules()
        if basis != HARMONIC and is_other_layer(module)
    }
    for name, layer, host in layers(converted):
        if basis != HARMONIC and (
            reason := why_no_basis(host, basis, layer.in_type, layer.out_type)
        ):
            skipped.add(reason)
            continue
        if "weights" not in own_parameters(layer) or layer.weights.is_meta:
            raise ValueError(
                f"layer {name!r} has no plain weights to convert; load them, and remove any "
                "pruning or parametrisation first"
            )
        is_linear = not isinstance(layer, host.convolutions)
        if (
            basis == HARMONIC
            and not is_filtra(layer)
            and (is_linear or options.keys() <= {"algorithm"})
        ):
            residuals[name] = 0.0  # It keeps its own rings and cut-offs.
            if algorithm := options.get("algorithm"):
                layer.algorithm = "auto" if is_linear and algorithm == "fourier" else str(algorithm)
        else:
            residuals[name] = _refit(host, layer, basis, options, successors)

    if skipped:
        warnings.warn(
            f"some layers stay harmonic, since {'. '.join(sorted(skipped))}", stacklevel=2
        )
    if math.hypot(*residuals.values()) > LARGE_RESIDUAL:
        worst = max(residuals, key=residuals.__getitem__)
        warnings.warn(
            f"basis={basis!r} cannot hold these filters: the response of layer {worst!r} changes "
            f"by {residuals[worst]:.1%}, and the layers' changes add up. Check the copy, "
            "and fine-tune it. To speed up a harmonic model with no change at all, use "
            "convert(model, 'harmonic', algorithm='auto').",
            stacklevel=2,
        )
    return converted, residuals


@torch.no_grad()
def _refit(
    host: Host,
    layer: HostLayer,
    basis: str,
    options: Mapping[str, object],
    successors: dict[Tensor, torch.nn.Parameter],
) -> float:
    fresh = empty_like(host, layer, basis, options)
    # The host's own expansion: a subclass that changes its filter will do so again.
    expand = host_class(host, layer).expand_parameters
    kernel, bias = expand(layer)
    values = fitted_parameters(fresh, new_convolution(host, fresh, "dense"), kernel, bias)
    for name, value in values.items():
        old = getattr(layer, name)
        new = torch.nn.Parameter(value.to(old), old.requires_grad)
        if old in successors and torch.equal(successors[old], new):
            new = successors[old]
        successors[old] = new
        setattr(fresh, name, new)
    replace_basis(layer, fresh)
    return response_gap(expand(layer)[0], kernel)
