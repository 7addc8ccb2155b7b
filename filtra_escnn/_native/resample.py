"""Average pooling and linear upsampling. On NCHW, torch's own are scalar.

Each is a few taps along each axis. Its gradient is the same kernel with those taps transposed.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .._jit import runtime
from .._jit.program import Program, Span, Step
from .resample_kernel import Resampling, resample, scratch_for
from .suitable import can_take, is_large_nchw, no_images, prepared
from .taps import BAND, Taps, over_rows, windows

Sides = tuple[int, ...]
Scale = float | Sequence[float] | None
Transpose = Callable[[Tensor], Tensor]
Axes = Callable[..., list[Taps]]  # From the input's shape and an operator's arguments.
WIDEST_WINDOW = 8  # Each term is divided before it is added, so a long sum would drift.
SHORT_ROW = 15  # It would leave most of a tile empty.


def avg_pool(x: Tensor, size: Sides, stride: Sides, padding: Sides, ceil_mode: bool) -> Tensor:
    window, is_volume = (size, stride, padding, ceil_mode), x.ndim == 5
    if not (covers_average(x.ndim - 2, *window) and can_take(x, is_large_nchw)):
        return (F.avg_pool3d if is_volume else F.avg_pool2d)(x, *window)
    shape = x.shape

    def torchs_gradient(gradient: Tensor) -> Tensor:
        aten = torch.ops.aten
        backward = aten.avg_pool3d_backward if is_volume else aten.avg_pool2d_backward
        return backward.default(gradient, gradient.new_empty(shape), *window, True, None)

    return resampled(x, torchs_gradient, averaging, size, stride, padding)


def covers_average(axes: int, size: Sides, stride: Sides, padding: Sides, ceil_mode: bool) -> bool:
    are_whole = all(isinstance(s, tuple) and len(s) == axes for s in (size, stride, padding))
    return are_whole and not ceil_mode and max(size) <= WIDEST_WINDOW


def averaging(shape: torch.Size, size: Sides, stride: Sides, padding: Sides) -> list[Taps]:
    torchs = F.avg_pool3d if len(shape) == 5 else F.avg_pool2d
    sides = torchs(no_images(shape), size, stride, padding).shape[2:]
    return list(map(windows, shape[2:], sides, size, stride, padding))


def linear(x: Tensor, size: Sides | None, scale: Scale, align_corners: bool) -> Tensor:
    """Bilinear or trilinear interpolation."""
    if not can_take(x, is_large_nchw):
        return _torchs_linear(x, size, scale, align_corners)
    shape = x.shape

    def torchs_gradient(gradient: Tensor) -> Tensor:
        aten, sides = torch.ops.aten, gradient.shape[2:]
        backward = (
            aten.upsample_trilinear3d_backward
            if len(sides) == 3
            else aten.upsample_bilinear2d_backward
        )
        return backward.default(gradient, sides, shape, align_corners, *_each(scale, len(sides)))

    return resampled(x, torchs_gradient, interpolating, size, scale, align_corners)


def interpolating(
    shape: torch.Size, size: Sides | None, scale: Scale, align_corners: bool
) -> list[Taps]:
    """Interpolating a ramp shows where torch samples."""
    sides, axes = _torchs_linear(no_images(shape), size, scale, align_corners).shape[2:], []
    for length, outputs, by in zip(shape[2:], sides, _each(scale, len(sides)), strict=True):
        ramp = torch.arange(length, dtype=torch.float64, device="cpu")[None, None]
        places = F.interpolate(ramp, None if by else outputs, by, "linear", align_corners)
        # Where it samples one place twice, rounding must not take it back to the pixel before.
        share, first = np.modf(places[0, 0].numpy().round(9))
        sources = np.stack([first, np.minimum(first + 1, length - 1)], 1).astype(np.int64)
        axes.append(Taps.of(length, sources, np.stack([1 - share, share], 1)))
    return axes


def _torchs_linear(x: Tensor, size: Sides | None, scale: Scale, align_corners: bool) -> Tensor:
    return F.interpolate(x, size, scale, "trilinear" if x.ndim == 5 else "bilinear", align_corners)


def _each(scale: Scale, axes: int) -> Sequence[float | None]:
    return scale if isinstance(scale, Sequence) else [scale] * axes


def resample_steps(
    shape: torch.Size, axes: Sequence[Taps], x: Span, y: Span
) -> tuple[torch.Size, list[Step]]:
    """The output's shape, and the steps that fill it. The spans' lengths are set here."""
    *others, across = axes
    longest = max(max(axis.inputs, axis.outputs) for axis in axes[-2:])
    if longest <= BAND and across.inputs <= SHORT_ROW:
        # A small plane is taken for a single row.
        others[-1], across = windows(1, 1, 1, 1, 0), others[-1].by(across)
    widths = across.inputs, across.outputs
    step = over_rows(resample.compile(runtime.TARGET), shape[0] * shape[1], others, widths, x, y)
    job = Resampling.of(rows=step.job, across=across.stored(BAND))
    step = step._replace(job=job, scratch=scratch_for(widths))
    return torch.Size([*shape[:2], *(axis.outputs for axis in axes)]), [step]


def resampled(x: Tensor, torchs_gradient: Transpose, axes: Axes, *arguments: Hashable) -> Tensor:
    """For an input that the kernel can take. Gradients that it cannot take go to torch."""
    key = x.shape, axes, *arguments
    if x.requires_grad and torch.is_grad_enabled():
        return _Resample.apply(x, key, torchs_gradient)
    return _run("resample", x, key)


@prepared
def _program(
    is_transposed: bool, shape: torch.Size, axes: Axes, *arguments: Hashable
) -> tuple[torch.Size, Program]:
    taps = [axis.transposed() if is_transposed else axis for axis in axes(shape, *arguments)]
    shape, steps = resample_steps(shape, taps, Span(0, 0), Span(1, 0))
    return shape, Program(runtime.TARGET, steps, 2)


def _run(name: str, given: Tensor, key: tuple[Hashable, ...]) -> Tensor:
    shape, program = _program(name == "resample_gradient", *key)
    runtime.run(name, program, given, result := given.new_empty(shape))
    return result


class _ResampleContext(Protocol):
    key: tuple[Hashable, ...]
    torchs_gradient: Transpose


class _Resample(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: _ResampleContext, x: Tensor, key: tuple[Hashable, ...], torchs: Transpose
    ) -> Tensor:
        ctx.key, ctx.torchs_gradient = key, torchs
        return _run("resample", x, key)

    @staticmethod
    def backward(ctx: _ResampleContext, gradient: Tensor) -> tuple[Tensor, None, None]:
        if torch.is_grad_enabled() or not can_take(gradient, lambda g: g.stride(-1) == 1):
            return ctx.torchs_gradient(gradient), None, None
        return _run("resample_gradient", gradient.contiguous(), ctx.key), None, None
