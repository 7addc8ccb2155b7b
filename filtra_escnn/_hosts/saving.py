"""A layer's `state_dict`, and its state in a pickle."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from .._conv.checkpoint import find_key, refusal
from .._conv.options import HARMONIC, use_basis
from .._torch import own_buffers
from .expansion import FiltraBasisExpansion
from .host import Host
from .layers import EXPANDED, attach, convolution_of, fitted_parameters, marker_of
from .protocols import HostLayer

State = dict[str, Tensor]


def refresh_marker(layer: HostLayer) -> None:
    if marker := marker_of(layer):
        layer.register_buffer(marker.key, marker.tensor(layer.weights))


def save(host: Host, stock: Callable) -> Callable:
    @functools.wraps(stock)
    def method(layer: HostLayer, destination: State, prefix: str, keep_vars: bool) -> None:
        stock(layer, destination, prefix, keep_vars)
        convolution = convolution_of(layer)
        if convolution is None or keep_vars:  # torch's tracers ask for the layer's own tensors.
            return
        if marker := marker_of(layer):
            # Written afresh, since `to_empty` or an initialiser may have overwritten the buffer.
            destination[prefix + marker.key] = marker.tensor(destination[prefix + marker.key])
            return
        # What a new stock layer expects to find, and uses in eval mode.
        with torch.no_grad():
            kernel, bias = layer.expand_parameters()
        destination[prefix + ("filter" if convolution.geometry.dimensions else "matrix")] = (
            kernel.contiguous()
        )
        if bias is not None:
            destination[prefix + "expanded_bias"] = bias

    return method


def load(host: Host, stock: Callable) -> Callable:
    @functools.wraps(stock)
    def method(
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
        if marker is not None and not isinstance(layer, host.convolutions):
            _from_stock_linear(host, layer, state, prefix)
        if reason := refusal(marker, state, prefix):
            errors.append(reason)
            return
        # A stock layer in training mode has no place for these either, and makes them anew.
        for name in set(EXPANDED) - own_buffers(layer).keys():
            state.pop(prefix + name, None)
        if marker is not None and prefix + marker.key in state:
            state[prefix + marker.key] = marker.tensor(state[prefix + marker.key])
        stock(layer, state, prefix, metadata, strict, missing, unexpected, errors)
        if convolution is not None:
            convolution.forget()
        if isinstance(layer.basisexpansion, FiltraBasisExpansion):
            layer.basisexpansion._follow(layer.weights)  # `assign=True` may have moved them.

    return method


def _from_stock_linear(host: Host, layer: HostLayer, state: State, prefix: str) -> None:
    """Rewrite a stock `Linear`'s entries for one of ours, which spans the same matrices.

    In format 1, a `Linear` that was built under `use_basis` was the host's own.
    """
    convolution, marker = convolution_of(layer), marker_of(layer)
    is_stock = any(key.startswith(f"{prefix}_basisexpansion.") for key in state)
    if convolution is None or marker is None or not is_stock or find_key(state, prefix):
        return
    with use_basis(HARMONIC, algorithm="auto"), torch.device("cpu"):
        twin = host.nn.Linear(
            layer.in_type, layer.out_type, layer.bias is not None, initialize=False
        )
    keys = [prefix + name for name in twin.state_dict() if prefix + name in state]
    like = state[prefix + "weights"]
    twin.double().load_state_dict({key.removeprefix(prefix): state.pop(key) for key in keys})
    values = fitted_parameters(layer, convolution, *twin.expand_parameters())
    state.update({prefix + name: value.to(like) for name, value in values.items()})
    state[prefix + marker.key] = marker.tensor(like)


def get_state(host: Host, stock: Callable) -> Callable:
    @functools.wraps(stock)
    def __getstate__(layer: HostLayer) -> dict[str, object]:
        # The convolution is made anew from the attributes, so its classes are free to change.
        return stock(layer) | ({} if convolution_of(layer) is None else {"_convolution": None})

    return __getstate__


def set_state(host: Host, stock: Callable) -> Callable:
    @functools.wraps(stock)
    def __setstate__(layer: HostLayer, state: dict[str, object]) -> None:
        stock(layer, {k: v for k, v in state.items() if not k.startswith("_filtra_")})
        if "_convolution" in state or "_filtra_route" in state:  # The latter is format 1.
            attach(host, layer, str(state["algorithm"]))
        if "_filtra_route" in state:
            refresh_marker(layer)

    return __setstate__
