"""A FILTRA layer's filter and bias, always from its current parameters."""

from collections.abc import Callable
from typing import Any

import torch

from .._basis import FiltraBasisExpansion
from .geometry import is_transposed

Expanded = tuple[torch.Tensor, torch.Tensor | None]  # A filter and a bias.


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


def expand_parameters(layer: Any) -> Expanded:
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
    """The last filter and bias used for inference on the CPU, and the parameters behind them.

    It compares the values themselves, since `weights.data.mul_()` leaves no other trace. On a GPU
    that would wait for the device, and cost more than the expansion.
    """

    def __init__(self) -> None:
        self._entry: tuple[Callable, list[torch.Tensor], Expanded] | None = None

    def get(self, expand: Callable[[Any], torch.Tensor], layer: Any) -> Expanded:
        if layer.training or not _is_plain_inference():
            return expand(layer), expanded_bias(layer)
        parameters = [p for p in (layer.weights, layer.bias) if p is not None]
        if not all(type(p) is torch.nn.Parameter and p.is_cpu for p in parameters):
            return expand(layer), expanded_bias(layer)
        entry = self._entry
        if entry is None or entry[0] is not expand or not _same(entry[1], parameters):
            copies = [parameter.detach().clone() for parameter in parameters]
            entry = self._entry = expand, copies, (expand(layer), expanded_bias(layer))
        return entry[2]

    def clear(self) -> None:
        self._entry = None

    def __reduce__(self) -> tuple:
        return InferenceCache, ()


def _same(old: list[torch.Tensor], new: list[torch.Tensor]) -> bool:
    return len(old) == len(new) and old[0].dtype == new[0].dtype and all(map(torch.equal, old, new))


def _is_plain_inference() -> bool:
    return (
        not torch.compiler.is_compiling()
        and not torch.is_grad_enabled()
        and not torch.jit.is_tracing()
        and not torch._C._are_functorch_transforms_active()
        and torch._C._len_torch_dispatch_stack() == 0
    )
