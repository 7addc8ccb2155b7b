"""A FILTRA layer's filter and bias, always from its current parameters."""

from collections.abc import Callable
from typing import Any

import torch

from .._expansion import FiltraBasisExpansion
from .geometry import is_transposed


def is_filtra(layer: torch.nn.Module) -> bool:
    return isinstance(layer._modules.get("_basisexpansion"), FiltraBasisExpansion)


def expanded_filter(layer: Any) -> torch.Tensor:
    size = layer.kernel_size
    kernel = layer.basisexpansion(layer.weights)
    if is_transposed(layer):
        kernel = kernel.unflatten(0, (layer.groups, -1)).transpose(1, 2).flatten(0, 1)
    return kernel.unflatten(2, (size, size))


def expanded_rows(layer: Any) -> torch.Tensor:
    size = layer.kernel_size
    return layer.basisexpansion.coset_rows(layer.weights).unflatten(2, (size, size))


def expanded_bias(layer: Any) -> torch.Tensor | None:
    return None if layer.bias is None else layer.basisexpansion.expand_bias(layer.bias)


def expand_parameters(layer: Any) -> tuple[torch.Tensor, torch.Tensor | None]:
    return expanded_filter(layer), expanded_bias(layer)


def bias_expansion(layer: Any) -> torch.Tensor | None:
    if layer.bias is None:
        return None
    units = torch.eye(len(layer.bias), device=layer.bias.device, dtype=layer.bias.dtype)
    return torch.vmap(layer.basisexpansion.expand_bias)(units).T


def reset_parameters(layer: Any) -> None:
    layer.basisexpansion.initialize(layer.weights)
    if layer.bias is not None:
        torch.nn.init.zeros_(layer.bias)


class InferenceCache:
    """The last filter used for inference on the CPU, and the weights that it was made from.

    It compares the weights themselves, since `weights.data.mul_()` leaves no other trace. On a GPU
    that would wait for the device, and costs more than the expansion.
    """

    def __init__(self) -> None:
        self._entry: tuple[Callable, torch.Tensor, torch.Tensor] | None = None

    def get(self, expand: Callable[[Any], torch.Tensor], layer: Any) -> torch.Tensor:
        if layer.training or not _is_plain_inference(layer.weights):
            return expand(layer)
        weights, entry = layer.weights, self._entry
        if (
            entry is None
            or entry[0] is not expand
            or entry[1].dtype != weights.dtype
            or not torch.equal(entry[1], weights)
        ):
            entry = self._entry = expand, weights.clone(), expand(layer)
        return entry[2]

    def clear(self) -> None:
        self._entry = None

    def __reduce__(self) -> tuple:
        return InferenceCache, ()


def _is_plain_inference(weights: torch.Tensor) -> bool:
    return (
        not torch.compiler.is_compiling()
        and not torch.is_grad_enabled()
        and type(weights) is torch.nn.Parameter
        and weights.is_cpu
        and not torch.jit.is_tracing()
        and not torch._C._are_functorch_transforms_active()
        and torch._C._len_torch_dispatch_stack() == 0
    )
