"""Patching a host's two layers in place, so that subclasses and earlier imports follow.

Each method goes to the stock one unless the layer is ours.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from .._conv import parameters
from .._conv.checkpoint import find_marker, refusal
from .._conv.dense import torch_convolution
from .._conv.geometry import output_shape
from .._conv.parameters import is_filtra
from .construct import constructor
from .forward import forward_method
from .host import Host, registered
from .patches import apply_patches

# What stock layers keep as buffers, or lack. Ours work these out on request.
DERIVED: dict[str, Callable[[Any], Any]] = {
    "filter": lambda layer: layer.expand_parameters()[0],
    "expanded_bias": lambda layer: layer.expand_parameters()[1],
    "bias_expansion": parameters.bias_expansion,
    "reset_parameters": lambda layer: functools.partial(parameters.reset_parameters, layer),
}


def patch(host: Host) -> None:
    for cls in host.convolutions:
        cls.__init__ = constructor(host, cls.__init__)
        methods: dict[str, Callable] = {
            "expand_parameters": parameters.expand_parameters,
            "evaluate_output_shape": output_shape,
            "export": torch_convolution,
            "train": _train,
            "check_equivariance": _check_equivariance,
            "extra_repr": functools.partial(_extra_repr, cls.extra_repr),
            "__delattr__": _delattr,
        }
        for name, ours in methods.items():
            setattr(cls, name, _dispatch(getattr(cls, name), ours))
        cls.forward = forward_method(host, cls.forward, cls.expand_parameters)
        cls._load_from_state_dict = _checked_load(cls._load_from_state_dict)
        for name in DERIVED:
            setattr(cls, name, _Derived(name))
    apply_patches(host)
    registered.append(host)


def _dispatch(stock: Callable, ours: Callable) -> Callable:
    @functools.wraps(stock)
    def method(layer: Any, *args: Any, **keywords: Any) -> Any:
        return (ours if is_filtra(layer) else stock)(layer, *args, **keywords)

    return method


class _Derived:
    """A non-data descriptor, so that stock layers can still set and delete the name."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, layer: Any, owner: type | None = None) -> Any:
        if layer is None:
            raise AttributeError(self.name)
        if is_filtra(layer):
            return DERIVED[self.name](layer)
        if self.name in layer._buffers:
            return layer._buffers[self.name]
        raise AttributeError(self.name)


def _checked_load(stock: Callable) -> Callable:
    @functools.wraps(stock)
    def load(
        layer: Any,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        reason = refusal(find_marker(layer._buffers), state_dict, prefix)
        if reason is not None:
            error_msgs.append(reason)
            return
        outcome = missing_keys, unexpected_keys, error_msgs
        stock(layer, state_dict, prefix, local_metadata, strict, *outcome)
        if is_filtra(layer):
            layer.basisexpansion.follow(layer.weights)  # `assign=True` may have moved them.

    return load


def _train(layer: Any, mode: bool = True) -> Any:
    layer._filtra_cache.clear()
    return torch.nn.Module.train(layer, mode)


def _delattr(layer: Any, name: str) -> None:
    # Models delete a stock layer's filter to get round its traps. Ours have none to delete.
    if name not in DERIVED:
        torch.nn.Module.__delattr__(layer, name)


def _extra_repr(stock: Callable, layer: Any) -> str:
    return f"{stock(layer)}, {layer.basisexpansion.extra_repr()}"


def _check_equivariance(
    layer: Any,
    atol: float = 0.1,
    rtol: float = 0.1,
    assertion: bool = True,
    verbose: bool = True,
    device: str = "cpu",
) -> list[tuple[str, float]]:
    """The host's check, on plane waves. Errors are relative, and may reach atol + rtol."""
    from .._tools.equivariance import equivariance_error

    size = 2 * (layer.dilation * layer.kernel_size + 8) + 1
    report = equivariance_error(layer, size=size)
    if verbose:
        print(report)
    if assertion:
        report.require(atol + rtol, atol + rtol)
    return [(element.name, element.error) for element in report.elements]
