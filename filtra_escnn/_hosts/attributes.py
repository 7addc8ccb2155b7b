"""Reading, setting and deleting a layer's attributes: each takes effect, or raises."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .._conv.convolution import Convolution
from .._conv.geometry import ATTRIBUTES
from .._math.bases import FILTRA_BASES, HARMONIC
from .._torch import own_buffers, own_modules
from .filtra import FiltraBasisExpansion
from .host import Host, is_convolution
from .layers import (
    EXPANDED,
    attach,
    convolution_of,
    geometry_arguments,
    geometry_of,
    is_filtra,
    refresh_marker,
)
from .protocols import HostLayer
from .rebasing import host_class

_FIT = "change `weights` and `bias`, or call filtra_escnn.set_base_filters"
# What cannot be set on a layer of ours, and what to do instead.
FIXED = {
    **dict.fromkeys((*EXPANDED, "bias_expansion"), _FIT),
    **dict.fromkeys(("basis", "interpolation", "isotropic"), "call filtra_escnn.convert"),
    **dict.fromkeys(("kernel_size", "groups"), "build a new layer"),
}
WITHOUT_EFFECT: dict[str, Sequence[object]] = {
    "padding_mode": ["zeros"],
    "output_padding": [0, (0, 0), (0, 0, 0)],
}
WATCHED = frozenset((*FIXED, *ATTRIBUTES, "algorithm"))


def reset_parameters(layer: HostLayer) -> None:
    if isinstance(layer.basisexpansion, FiltraBasisExpansion):
        layer.basisexpansion.initialize(layer.weights)
    if layer.bias is not None:
        torch.nn.init.zeros_(layer.bias)
    refresh_marker(layer)  # A loader may have left it empty.


class Derived:
    """What a stock layer stores, or lacks. It is no property, so that stock layers can set it."""

    def __init__(self, name: str, host: Host, stock: object) -> None:
        self.name = name

    def __get__(self, layer: HostLayer | None, owner: type | None = None) -> object:
        if layer is None:
            raise AttributeError(self.name)
        if self.name in own_buffers(layer):
            return own_buffers(layer)[self.name]
        convolution = convolution_of(layer)
        if convolution is not None and self.name in EXPANDED:
            return layer.expand_parameters()[self.name == "expanded_bias"]
        if convolution is None or not is_filtra(layer):
            raise AttributeError(self.name)
        if self.name == "bias_expansion":
            return (
                None if layer.bias is None else convolution.basis.bias_matrix(layer).to(layer.bias)
            )
        return functools.partial(reset_parameters, layer)


def derived(name: str) -> Callable[[Host, Callable], Derived]:
    return functools.partial(Derived, name)


def set_attribute(host: Host, stock: Callable) -> Callable:
    def __setattr__(layer: HostLayer, name: str, value: object) -> None:
        if name not in WATCHED or not _took_effect(host, layer, name, value):
            stock(layer, name, value)

    return __setattr__


def _took_effect(host: Host, layer: HostLayer, name: str, value: object) -> bool:
    """False leaves the assignment to torch."""
    convolution = convolution_of(layer)
    if convolution is None:
        if "_basisexpansion" in own_modules(layer) and isinstance(value, str | bool):
            _set_on_stock(host, layer, name, value)
    elif name in ATTRIBUTES and not convolution.geometry.dimensions:
        pass  # On a `Linear`, these names are a subclass's own.
    elif name in own_buffers(layer):
        convolution.forget()
    elif name in FIXED:
        current = getattr(layer, name, HARMONIC if name == "basis" else None)
        sides = (current,) * convolution.geometry.dimensions
        if not (_equal(current, value) or name == "kernel_size" and value == sides):
            raise AttributeError(
                f"{name} follows from how the layer was built and its parameters; {FIXED[name]}"
            )
        return True
    elif name == "algorithm":
        vars(layer)["_convolution"] = Convolution(
            convolution.given_geometry, convolution.basis, str(value), convolution.turned
        )
    elif name in geometry_arguments(layer):
        geometry = geometry_of(layer, **{name: value})
        geometry.require_even_padding()
        changed = Convolution(
            geometry, convolution.basis, convolution.algorithm, convolution.turned
        )
        changed.require_padding_mode_applies()
        vars(layer).update(_convolution=changed, _reversed_padding_repeated_twice=geometry.margins)
    elif value not in WITHOUT_EFFECT[name]:
        raise AttributeError(
            f"{name}={value!r} would be ignored: only a transposed layer has an output_padding, "
            "and only an ordinary one a padding_mode"
        )
    return False


def _set_on_stock(host: Host, layer: HostLayer, name: str, value: str | bool) -> None:
    if name == "algorithm" and isinstance(value, str) and value != "dense":
        attach(host, layer, value)
    # A subclass may have its own meaning for the word.
    is_plain = is_convolution(layer) and type(layer) is host_class(host, layer)
    is_option = name == "isotropic" and value is True and is_plain
    if is_option or (name == "basis" and value in FILTRA_BASES):
        raise AttributeError(f"{name}={value!r} cannot be set on a built layer; {FIXED[name]}")


def _equal(current: object, value: object) -> bool:
    if isinstance(current, Tensor) and isinstance(value, Tensor):
        return current.shape == value.shape and torch.allclose(
            current, value.to(current), atol=1e-6
        )
    return not isinstance(current, Tensor) and not isinstance(value, Tensor) and current == value


def delete_attribute(layer: HostLayer, convolution: Convolution, name: str) -> None:
    # Models delete a stock layer's filter to get round its traps. Ours have none to delete.
    if name not in EXPANDED:
        torch.nn.Module.__delattr__(layer, name)
