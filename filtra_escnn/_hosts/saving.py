"""A layer's `state_dict`, and its state in a pickle."""

from collections.abc import Callable

import torch
from torch import Tensor

from .._conv.checkpoint import find_key, refusal, weight_keys
from .._torch import own_buffers
from .filtra import FiltraBasisExpansion
from .harmonic import take_basis
from .host import Host, replacing
from .layers import EXPANDED, attach, convolution_of, drop_expanded, marker_of, refresh_marker
from .loaders import settle
from .protocols import HostLayer

State = dict[str, Tensor]


@replacing
def save(
    host: Host, stock: Callable, layer: HostLayer, destination: State, prefix: str, keep_vars: bool
) -> None:
    stock(layer, destination, prefix, keep_vars)
    convolution = convolution_of(layer)
    if convolution is None or keep_vars:  # torch's tracers ask for the layer's own tensors.
        return
    marker, has_stocks = convolution.marker, not own_buffers(layer).keys().isdisjoint(EXPANDED)
    if convolution.basis.was_empty and (marker or has_stocks):  # They may be half loaded.
        return
    if marker:
        # Written afresh, since an initialiser may have overwritten the buffer.
        destination[prefix + marker.key] = marker.tensor(destination[prefix + marker.key])
        return
    # What a new stock layer expects to find, and uses in eval mode.
    with torch.no_grad():
        kernel, bias = layer.expand_parameters()
    destination[prefix + ("filter" if convolution.geometry.dimensions else "matrix")] = (
        kernel.contiguous()
    )
    if bias is not None:
        # A new transposed layer has room for one group's only.
        geometry = convolution.geometry
        parts = 1 if geometry.output_padding is None else geometry.groups
        destination[prefix + "expanded_bias"] = bias[: len(bias) // parts]


@replacing
def load(
    host: Host,
    stock: Callable,
    layer: HostLayer,
    state: State,
    prefix: str,
    metadata: dict[str, object],
    strict: bool,
    missing: list[str],
    unexpected: list[str],
    errors: list[str],
) -> None:
    marker, convolution = marker_of(layer), convolution_of(layer)
    if reason := refusal(marker, state, prefix):
        errors.append(reason)
        for key in weight_keys(state, prefix):  # Or a parametrisation would load its own.
            del state[key]
        return
    if convolution is not None:
        drop_expanded(layer)
    # A stock layer in training mode has no place for these either, and makes them anew.
    for name in set(EXPANDED) - own_buffers(layer).keys():
        state.pop(prefix + name, None)
    if marker is not None and prefix + marker.key in state:
        state[prefix + marker.key] = marker.tensor(state[prefix + marker.key])
    key, stored = prefix + "expanded_bias", own_buffers(layer).get("expanded_bias")
    misfits = stored is not None and key in state and state[key].shape != stored.shape
    if stored is not None and misfits:  # Its size depends on the mode: see `save`.
        state[key] = stored
    stock(layer, state, prefix, metadata, strict, missing, unexpected, errors)
    if misfits and not layer.training:
        layer.register_buffer("expanded_bias", layer.expand_parameters()[1])
    if convolution is not None:
        convolution.forget()
        if convolution.basis.was_empty and find_key(state, prefix):
            refresh_marker(layer)
    if convolution is not None and take_basis(
        layer.basisexpansion, state, f"{prefix}_basisexpansion."
    ):
        attach(host, layer, convolution.algorithm)  # Its plans follow from the basis.
    if isinstance(layer.basisexpansion, FiltraBasisExpansion):
        layer.basisexpansion._follow(layer.weights)  # `assign=True` may have moved them.


@replacing
def get_state(host: Host, stock: Callable, layer: HostLayer) -> dict[str, object]:
    convolution = convolution_of(layer)
    if convolution is not None and convolution.basis.was_empty:
        settle(host, layer, convolution)
    # The convolution is made anew from the attributes, so its classes are free to change.
    return stock(layer) | ({} if convolution is None else {"_convolution": None})


@replacing
def set_state(host: Host, stock: Callable, layer: HostLayer, state: dict[str, object]) -> None:
    stock(layer, {k: v for k, v in state.items() if not k.startswith("_filtra_")})
    if "_convolution" in state or "_filtra_route" in state:  # The latter is format 1.
        algorithm = str(state["algorithm"])
        # Whether a harmonic basis has a plan is worked out anew, and the model must still open.
        convolution = attach(host, layer, "auto" if algorithm == "fourier" else algorithm)
        if algorithm == "fourier" and not isinstance(convolution.plans, str):
            layer.algorithm = algorithm
    if "_filtra_route" in state:
        refresh_marker(layer)
