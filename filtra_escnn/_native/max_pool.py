"""Max-pooling by a compiled kernel. On NCHW, torch's own is scalar, and outlasts the layers."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from .._jit import runtime
from .._jit.program import Program, Span, Step
from . import max_pool_kernel, taps
from .suitable import can_take, is_large_nchw, no_images, prepared

LONGEST_STRIDE = 4  # Beyond it, a row of the output seldom fills a vector.
WIDEST_WINDOW = 16  # The code grows with the window's width.
Sides = int | tuple[int, ...]


class PoolWindow(NamedTuple):
    kernel_size: Sides
    stride: Sides
    padding: Sides
    dilation: Sides
    ceil_mode: bool


def max_pool(x: Tensor, window: PoolWindow) -> Tensor:
    """The same values as torch's, and the same derivatives."""
    if not can_take(x, lambda x: is_large_nchw(x) and covers(window)):
        return _torchs(x, window)
    if x.requires_grad and torch.is_grad_enabled():
        return _MaxPool.apply(x, window)
    return _pooled(x, window, with_indices=False)[0]


def _torchs(x: Tensor, window: PoolWindow) -> Tensor:
    return (F.max_pool3d if x.ndim == 5 else F.max_pool2d)(x, *window)


def covers(window: PoolWindow) -> bool:
    size, stride = _along(-1, window.kernel_size), _along(-1, window.stride)
    return size <= WIDEST_WINDOW and stride <= LONGEST_STRIDE


def max_pool_steps(
    shape: torch.Size, window: PoolWindow, x: Span, y: Span, indices: Span | None = None
) -> tuple[torch.Size, list[Step]]:
    """The output's shape, and the steps that fill it. The spans' lengths are set here."""
    sides = _torchs(no_images(shape), window).shape[2:]
    *others, (size, stride, padding, dilation) = (
        [_along(axis, each) for each in window[:4]] for axis in range(len(sides))
    )
    axes = [taps.windows(shape[2 + i], sides[i], *axis) for i, axis in enumerate(others)]
    code = max_pool_kernel.max_pool.compile(
        runtime.TARGET, size=size, stride=stride, with_indices=indices is not None
    )
    step = taps.over_rows(code, shape[0] * shape[1], axes, (shape[-1], sides[-1]), x, y)
    job = max_pool_kernel.Pooling.of(rows=step.job, padding=padding, dilation=dilation)
    more = [indices._replace(length=2 * step.operands[1].length)] if indices else []
    step = step._replace(job=job, operands=[*step.operands, *more])
    return torch.Size([*shape[:2], *sides]), [step]


@prepared
def _program(shape: torch.Size, with_indices: bool, *window: Sides) -> tuple[torch.Size, Program]:
    spans = [Span(tensor, 0) for tensor in range(2 + with_indices)]
    shape, steps = max_pool_steps(shape, PoolWindow._make(window), *spans)
    return shape, Program(runtime.TARGET, steps, 3)


def _pooled(x: Tensor, window: PoolWindow, with_indices: bool) -> tuple[Tensor, Tensor | None]:
    shape, program = _program(x.shape, with_indices, *window)
    y = x.new_empty(shape)
    indices = x.new_empty(shape, dtype=torch.int64) if with_indices else None
    runtime.run("max_pool", program, x, y, indices)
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
