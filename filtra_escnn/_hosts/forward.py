"""The forward pass of a FILTRA layer, and of a harmonic one that may use the Fourier kernel."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from .._checks import pair
from .._conv.dense import dense_convolution, padded
from .._conv.geometry import is_transposed
from .._conv.parameters import expanded_filter, expanded_rows, is_filtra
from .._conv.route import why_dense
from .._fourier import fourier_conv2d
from .host import Host, host_of


def forward_method(host: Host, stock: Callable, expand_parameters: Callable) -> Callable:
    geometric_tensor = host.nn.GeometricTensor

    @functools.wraps(stock)
    def forward(layer: Any, input: Any) -> Any:
        if "_filtra_route" not in layer.__dict__:
            return stock(layer, input)
        if not isinstance(input, geometric_tensor):
            raise TypeError(
                f"input is a {type(input).__name__}; use GeometricTensor(tensor, layer.in_type)"
            )
        if input.type is not layer.in_type and not _equal_types(input.type, layer.in_type):
            raise ValueError(f"input has the type {input.type}; this layer takes {layer.in_type}")

        custom_filter = _has_custom_filter(layer, expand_parameters)
        if why_dense(layer, input.tensor, custom_filter) is None:
            if is_filtra(layer):
                rows, bias = layer._filtra_cache.get(expanded_rows, layer)
            else:
                rows, bias = _harmonic_rows(host, layer)
            x, padding = padded(layer, input.tensor)
            y = fourier_conv2d(x, rows, bias, layer._filtra_route.plan, pair(layer.stride), padding)
        elif not is_filtra(layer):
            return stock(layer, input)
        elif custom_filter:
            y = dense_convolution(layer, input.tensor, *layer.expand_parameters())
        else:
            kernel, bias = layer._filtra_cache.get(expanded_filter, layer)
            y = dense_convolution(layer, input.tensor, kernel, bias)
        return geometric_tensor(y, layer.out_type)

    return forward


def _equal_types(first: Any, second: Any) -> bool:
    if not torch.compiler.is_compiling():
        return first == second
    # The hosts compare numpy arrays, which would break the graph.
    return first.size == second.size and first.fields_names() == second.fields_names()


def _has_custom_filter(layer: Any, expand_parameters: Callable) -> bool:
    overridden = type(layer).expand_parameters is not expand_parameters
    return overridden or "expand_parameters" in layer.__dict__


def _harmonic_rows(host: Host, layer: Any) -> tuple[torch.Tensor, torch.Tensor | None]:
    route, size = layer._filtra_route, layer.kernel_size
    if not layer.training:
        return route.rows_of(layer.filter), layer.expanded_bias
    blocks = list(host.harmonic_blocks(layer))
    if len(blocks) > 1 or route.period != blocks[0].elements.shape[1]:
        kernel, bias = layer.expand_parameters()
        return route.rows_of(kernel), bias
    elements = route.rows_of(blocks[0].elements.transpose(0, 1))
    weights = layer.weights.view(len(layer.out_type), len(layer.in_type), -1)
    rows = torch.einsum("oie,aebq->oaibq", weights, elements)
    bias = None if layer.bias is None else layer.bias_expansion @ layer.bias
    return rows.reshape(-1, layer.in_type.size, size, size), bias


class Choice(NamedTuple):
    algorithm: str
    reason: str


def which_algorithm(layer: Any, input: Any) -> Choice:
    """Whether a layer runs "dense" or "fourier" on this tensor or `GeometricTensor`, and why."""
    host = host_of(layer)
    if host is None or not isinstance(layer, host.convolutions):
        raise TypeError(f"layer is a {type(layer).__name__}; use an R2Conv or R2ConvTransposed")
    cls = host.convolutions[is_transposed(layer)]
    x = input if isinstance(input, torch.Tensor) else input.tensor
    reason = why_dense(layer, x, _has_custom_filter(layer, cls.expand_parameters))
    if reason is not None:
        return Choice("dense", reason)
    asked = layer.algorithm == "fourier"
    return Choice("fourier", "algorithm='fourier'" if asked else "it is faster at this shape")
