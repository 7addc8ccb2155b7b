"""Moving a trained model to another basis."""

import math
import warnings

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .._conv.options import HARMONIC, HARMONIC_ARGUMENTS, checked_options
from .._hosts.filtra import basis_refusal, size_refusal
from .._hosts.geometric import geometric, tensor_of
from .._hosts.host import OTHER_LAYERS, Host, convolutions, is_convolution, is_hosts, layers
from .._hosts.layers import (
    attach,
    fitted_parameters,
    geometry_of,
    is_filtra,
    new_convolution,
    set_isotropic,
)
from .._hosts.protocols import HostLayer
from .._hosts.rebasing import Option, empty_like, host_class, replace_basis, require_plain_weights
from .calling import at_any_size
from .copying import Model, copy_model
from .filters import response_gap

# Features after a ReLU are rougher than images, so the outputs change about three times as much.
LARGE_RESIDUAL = 0.02


def convert(model: Model, basis: str, **options: Option) -> tuple[Model, dict[str, float]]:
    """Copy a model into another basis, with filters that respond as nearly as possible as before.

    Args:
        model: any module, from either host and in any basis. It is left as it was.
        basis: "filtra-smooth" or "filtra-full" (those to convert to), "filtra" or "harmonic".
        options: `interpolation`, `algorithm` and `isotropic`; for "harmonic", also `sigma`, `rings`
            and so on. Without `isotropic`, each layer stays as it is in that.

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
    known = "interpolation", "algorithm", "isotropic", *HARMONIC_ARGUMENTS * (basis == HARMONIC)
    for name in options.keys() - known:
        raise TypeError(
            f"{name}={options[name]!r} is not an option for basis={basis!r}; use {', '.join(known)}"
        )
    checked_options(basis, *map(options.get, known[:3]))  # type: ignore[arg-type]
    isotropic = options.pop("isotropic", None)

    converted = copy_model(model)
    residuals: dict[str, float] = {}
    # Old parameter → new, so that layers which shared one still do.
    successors: dict[Tensor, torch.nn.Parameter] = {}
    # escnn hashes each basis by value, so a walk over the modules is slow.
    parts = () if basis == HARMONIC else converted.modules()
    skipped = {
        f"{type(m).__name__} has no FILTRA basis" for m in parts if is_hosts(m, *OTHER_LAYERS)
    }
    for name, layer, host in layers(converted):
        if basis != HARMONIC and (
            reason := basis_refusal(host, basis, layer.in_type, layer.out_type)
            or size_refusal(layer.in_type, geometry_of(layer).kernel_size)
        ):
            skipped.add(reason)
            continue
        is_linear = not is_convolution(layer)
        if (
            basis == HARMONIC
            and not is_filtra(layer)
            and (is_linear or options.keys() <= {"algorithm"})
        ):
            residuals[name] = 0.0  # It keeps its own rings and cut-offs.
            if algorithm := options.get("algorithm"):
                layer.algorithm = "auto" if is_linear and algorithm == "fourier" else str(algorithm)
        else:
            residuals[name] = _refit(name, host, layer, basis, options, successors)

    if isotropic is not None:
        _switch_isotropy(converted, bool(isotropic))
    if skipped:
        warnings.warn(
            f"some layers stay harmonic, since {'. '.join(sorted(skipped))}", stacklevel=2
        )
    elif not residuals:
        warnings.warn(
            f"nothing changed: this {type(model).__name__} holds no convolution or Linear of escnn "
            "or e2cnn that takes basis=",
            stacklevel=2,
        )
    if not math.hypot(*residuals.values()) <= LARGE_RESIDUAL:
        worst = list(residuals)[np.argmax(list(residuals.values()))]
        warnings.warn(
            f"basis={basis!r} cannot hold these filters: the response of layer {worst!r} changes "
            f"by {residuals[worst]:.1%}, and the layers' changes add up. Check the copy, "
            "and fine-tune it. To speed up a harmonic model with no change at all, use "
            "convert(model, 'harmonic', algorithm='auto').",
            stacklevel=2,
        )
    return converted, residuals


def _switch_isotropy(model: torch.nn.Module, isotropic: bool) -> None:
    others = [entry for entry in convolutions(model) if entry[1].isotropic != isotropic]
    for _, layer, host in others:
        set_isotropic(host, layer, isotropic).require_padding_mode_applies()
    if others:
        warnings.warn(
            f"isotropic={isotropic} keeps the filters but changes the outputs, which the residuals "
            "do not show. If the model is trained, fine-tune the copy.",
            stacklevel=3,
        )


@torch.no_grad()
def _refit(
    name: str,
    host: Host,
    layer: HostLayer,
    basis: str,
    options: dict[str, Option],
    successors: dict[Tensor, torch.nn.Parameter],
) -> float:
    require_plain_weights(name, layer)
    runs_forward = True
    try:
        before = _responses(host, layer, runs_forward)
    except Exception as error:
        runs_forward = False
        before = _responses(host, layer, runs_forward)
        warnings.warn(
            f"the residual of layer {name!r} covers only its filter, because its forward could not "
            f"be run on one random input ({error!r}). If that code reads the weights, compare the "
            "copy's outputs with the original's.",
            stacklevel=4,
        )
    # The host's own expansion: a subclass that changes its filter will do so again.
    kernel, bias = host_class(host, layer).expand_parameters(layer)
    fresh = empty_like(host, layer, basis, options)
    values = fitted_parameters(fresh, new_convolution(host, fresh, "dense"), kernel, bias)
    for key, value in values.items():
        old = layer.get_parameter(key)
        new = torch.nn.Parameter(value.to(old), old.requires_grad)
        if old in successors and torch.equal(successors[old], new):
            new = successors[old]
        successors[old] = new
        fresh.register_parameter(key, new)
    replace_basis(layer, fresh)
    try:
        pairs = zip(_responses(host, layer, runs_forward), before, strict=True)
        return float(np.max([response_gap(new, old) for new, old in pairs]))  # It keeps a NaN.
    except Exception as error:
        raise ValueError(
            f"layer {name!r} ({type(layer).__name__}) has code of its own that fails on the "
            f"weights of basis={basis!r}; make that code depend only on the expanded filter"
        ) from error


@at_any_size()
def _responses(host: Host, layer: HostLayer, runs_forward: bool) -> list[Tensor]:
    """Its filter. Code of its own may read the weights in any way, so then also an output."""
    stock, geometry = host_class(host, layer), geometry_of(layer)
    own = [vars(layer), *map(vars, type(layer).__mro__[: type(layer).__mro__.index(stock)])]
    if not any("forward" in names or "expand_parameters" in names for names in own):
        return [layer.expand_parameters()[0]]
    layer = copy_model(layer)
    attach(host, layer, "dense")  # A stock layer would use the filter that it has stored.
    responses = [layer.eval().expand_parameters()[0]]
    if not runs_forward:
        return responses
    sides = [2 * geometry.span + 17] * geometry.dimensions
    x = torch.randn(4, layer.in_type.size, *sides, generator=torch.Generator().manual_seed(0))
    for _ in range(3 if sides else 0):  # This leaves noise about as smooth as a typical image.
        x = (F.avg_pool2d if len(sides) == 2 else F.avg_pool3d)(x, 4, 1)
    output = layer.forward(geometric((x / x.std()).to(layer.weights), layer.in_type))
    if (values := tensor_of(output)) is None:
        raise TypeError(f"it returns a {type(output).__name__}")
    return [*responses, values.flatten(1)]
