"""Max-pooling by the compiled library. On NCHW, torch's own is scalar, and outlasts the layers."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from . import native
from .suitable import is_large_nchw, is_readable

LONGEST_STRIDE = 4  # Beyond it, a row of the output seldom fills a vector.
Sides = int | tuple[int, ...]
ONE_SLICE = native.PoolAxis(input=1, output=1, size=1, stride=1, padding=0, dilation=1)


class PoolWindow(NamedTuple):
    kernel_size: Sides
    stride: Sides
    padding: Sides
    dilation: Sides
    ceil_mode: bool


def max_pool(x: Tensor, window: PoolWindow) -> Tensor:
    """The same values as torch's, and the same derivatives."""
    if not (is_readable(x) and is_large_nchw(x) and _along(-1, window.stride) <= LONGEST_STRIDE):
        return _torchs(x, window)
    if x.requires_grad and torch.is_grad_enabled():
        return _MaxPool.apply(x, window)
    return _pooled(x, window, with_indices=False)[0]


def _torchs(x: Tensor, window: PoolWindow) -> Tensor:
    return (F.max_pool3d if x.ndim == 5 else F.max_pool2d)(x, *window)


def _pooled(x: Tensor, window: PoolWindow, with_indices: bool) -> tuple[Tensor, Tensor | None]:
    # On an empty batch, torch only checks the arguments and works out the shape.
    shape = *x.shape[:2], *_torchs(x[:0], window).shape[2:]
    y = x.new_empty(shape)
    indices = x.new_empty(shape, dtype=torch.int64) if with_indices else None
    axes = [
        native.PoolAxis(x.shape[i], shape[i], *(_along(i, sides) for sides in window[:4]))
        if -i <= x.ndim - 2
        else ONE_SLICE
        for i in (-3, -2, -1)
    ]
    pointers = x.data_ptr(), y.data_ptr(), None if indices is None else indices.data_ptr()
    call = native.Pooling(*pointers, shape[0] * shape[1], native.threads_for(x.numel()), *axes)
    native.run("max_pool", call)
    return y, indices


def _along(axis: int, sides: Sides) -> int:
    return sides[axis % len(sides)] if isinstance(sides, Sequence) else sides


class _PoolContext(Protocol):
    save_for_backward: Callable[..., None]
    saved_tensors: tuple[Tensor, Tensor]
    window: PoolWindow


class _MaxPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: _PoolContext, x: Tensor, window: PoolWindow) -> Tensor:
        y, indices = _pooled(x, window, with_indices=True)
        ctx.save_for_backward(x, indices)
        ctx.window = window
        return y

    @staticmethod
    def backward(ctx: _PoolContext, gradient: Tensor) -> tuple[Tensor, None]:
        x, indices = ctx.saved_tensors
        backward = (
            torch.ops.aten.max_pool2d_with_indices_backward
            if x.ndim == 4
            else torch.ops.aten.max_pool3d_with_indices_backward
        )
        return backward.default(gradient, x, *ctx.window, indices), None
