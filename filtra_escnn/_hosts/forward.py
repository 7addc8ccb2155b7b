"""A layer's forward pass: from a `GeometricTensor` to `Convolution.forward`, and back."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from .._conv.convolution import Convolution
from .._conv.convolvers import Expanded
from .host import Host, is_layer
from .layers import convolution_of, delegate
from .loaders import settle
from .protocols import GeometricTensor, HostLayer

# The patched `expand_parameters` of each class. A layer that has any other makes its own filter.
PLAIN_EXPANSIONS: list[Callable] = []


def forward(host: Host, stock: Callable) -> Callable:
    geometric_tensor = host.nn.GeometricTensor

    @functools.wraps(stock)
    def method(layer: HostLayer, input: GeometricTensor) -> GeometricTensor:
        convolution = convolution_of(layer)
        if convolution is None:
            return stock(layer, input)
        if not isinstance(input, geometric_tensor):
            raise TypeError(
                f"input is a {type(input).__name__}; use GeometricTensor(tensor, layer.in_type)"
            )
        if input.type is not layer.in_type and not input.type == layer.in_type:
            raise ValueError(f"input has the type {input.type}; this layer takes {layer.in_type}")
        if convolution.basis.was_empty:
            convolution = settle(host, layer, convolution)
        output = convolution.forward(layer, input.tensor, _has_own_filter(layer))
        if convolution.geometry.stride:
            return geometric_tensor(output, layer.out_type)
        return geometric_tensor(output, layer.out_type, input.coords)

    return method


def expand_parameters(host: Host, stock: Callable) -> Callable:
    def ours(layer: HostLayer, convolution: Convolution) -> Expanded:
        if convolution.basis.was_empty:
            convolution = settle(host, layer, convolution)
        return convolution.dense.expand(layer)

    PLAIN_EXPANSIONS.append(delegate(ours)(host, stock))
    return PLAIN_EXPANSIONS[-1]


def _has_own_filter(layer: HostLayer) -> bool:
    overridden = type(layer).expand_parameters not in PLAIN_EXPANSIONS
    return overridden or "expand_parameters" in layer.__dict__


class Choice(NamedTuple):
    algorithm: str
    reason: str


def which_algorithm(layer: HostLayer, input: Tensor | GeometricTensor) -> Choice:
    """Say whether a layer runs the dense convolution or the Fourier one on an input, and why.

    With algorithm="fastest", it times both algorithms, as the first such call would.

    Args:
        layer: an `R2Conv` or an `R3Conv`, transposed or not, or a `Linear`.
        input: a tensor or a `GeometricTensor`, [batch, channels, ...].

    Returns:
        A named pair: `algorithm`, which is "dense" or "fourier", and `reason`.

    >>> import torch, filtra_escnn
    >>> from escnn import gspaces
    >>> space = gspaces.rot2dOnR2(8)
    >>> fields = space.type(space.regular_repr)
    >>> layer = filtra_escnn.R2Conv(fields, fields, 3, algorithm="dense")
    >>> filtra_escnn.which_algorithm(layer, torch.ones(1, 8, 9, 9))
    Choice(algorithm='dense', reason="algorithm='dense'")
    """
    if not is_layer(layer):
        raise TypeError(f"layer is a {type(layer).__name__}; use an R2Conv, R3Conv or Linear")
    convolution = convolution_of(layer)
    if convolution is None:
        return Choice("dense", "algorithm='dense'")
    x = input if isinstance(input, Tensor) else input.tensor
    convolver, reason = convolution.choose(layer, x, _has_own_filter(layer))
    return Choice("dense" if convolver is convolution.dense else "fourier", reason)
