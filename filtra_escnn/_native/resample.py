"""Average pooling and bilinear upsampling. On NCHW, torch's own are scalar."""

import functools
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from . import native
from .structs import Structs
from .suitable import is_large_nchw, is_readable

Pair = tuple[int, int]
Transpose = Callable[[Tensor], Tensor]
# For each thread. The vectors run across the planes, and with fewer torch is the faster.
PLANES_TO_AVERAGE, PLANES_TO_INTERPOLATE = 4, 16
WIDEST_WINDOW = 8  # Each term is divided before it is added, so a long sum would drift.


class _Axis(Structs):
    """Place i of the output is the sum over t of factors[i, t] times place sources[i, t]."""

    def __init__(self, length: int, sources: np.ndarray, factors: np.ndarray) -> None:
        super().__init__()
        self.struct = native.AxisTaps(length, *sources.shape, self.entries(sources, factors))


def avg_pool2d(x: Tensor, size: Pair, stride: Pair, padding: Pair, ceil_mode: bool) -> Tensor:
    window = size, stride, padding, ceil_mode
    are_pairs = all(isinstance(sides, tuple) and len(sides) == 2 for sides in window[:3])
    is_usual = are_pairs and not ceil_mode and max(size) <= WIDEST_WINDOW
    if not (is_usual and _suits(x, PLANES_TO_AVERAGE)):
        return F.avg_pool2d(x, *window)
    # On an empty batch, torch only checks the arguments and works out the shape.
    shape, sides = x.shape, F.avg_pool2d(x.detach()[:0], *window).shape[2:]

    def torchs_gradient(gradient: Tensor) -> Tensor:
        like = gradient.new_empty(shape)
        return torch.ops.aten.avg_pool2d_backward.default(gradient, like, *window, True, None)

    axes = list(map(_averaging, shape[2:], sides, size, stride, padding))
    return _Resample.apply(x, axes, torchs_gradient)


def bilinear(
    x: Tensor, size: Pair | None, scale: float | Sequence[float] | None, align_corners: bool
) -> Tensor:
    if not _suits(x, PLANES_TO_INTERPOLATE):
        return F.interpolate(x, size, scale, "bilinear", align_corners)
    empty = F.interpolate(x.detach()[:0], size, scale, "bilinear", align_corners)
    shape, sides = x.shape, empty.shape[2:]
    scales = scale if isinstance(scale, Sequence) else (scale, scale)

    def torchs_gradient(gradient: Tensor) -> Tensor:
        backward = torch.ops.aten.upsample_bilinear2d_backward.default
        return backward(gradient, sides, shape, align_corners, *scales)

    axes = list(map(_interpolating, shape[2:], sides, scales, [align_corners] * 2))
    return _Resample.apply(x, axes, torchs_gradient)


def _suits(x: Tensor, planes: int) -> bool:
    is_large = is_readable(x) and is_large_nchw(x)
    return is_large and x.shape[0] * x.shape[1] >= planes * torch.get_num_threads()


class _ResampleContext(Protocol):
    shape: torch.Size
    axes: list[_Axis]
    torchs_gradient: Transpose


class _Resample(torch.autograd.Function):
    @staticmethod
    def forward(ctx: _ResampleContext, x: Tensor, axes: list[_Axis], torchs: Transpose) -> Tensor:
        ctx.shape, ctx.axes, ctx.torchs_gradient = x.shape, axes, torchs
        y = x.new_empty((*x.shape[:2], *(axis.struct.output for axis in axes)))
        _run("resample", x, y, axes)
        return y

    @staticmethod
    def backward(ctx: _ResampleContext, gradient: Tensor) -> tuple[Tensor, None, None]:
        if torch.is_grad_enabled() or not is_readable(gradient) or gradient.stride(3) != 1:
            return ctx.torchs_gradient(gradient), None, None
        of_x = gradient.new_empty(ctx.shape)
        _run("resample_gradient", of_x, gradient.contiguous(), ctx.axes)
        return of_x, None, None


def _run(kernel: str, x: Tensor, y: Tensor, axes: list[_Axis]) -> None:
    sizes = x.shape[0] * x.shape[1], torch.get_num_threads()
    taps = (axis.struct for axis in axes)
    native.run(kernel, native.Resampling(x.data_ptr(), y.data_ptr(), *sizes, *taps))


@functools.lru_cache
def _averaging(length: int, outputs: int, size: int, stride: int, padding: int) -> _Axis:
    sources = np.add.outer(np.arange(outputs) * stride - padding, np.arange(size))
    return _Axis(length, sources, np.full(sources.shape, 1 / size))


@functools.lru_cache
def _interpolating(length: int, outputs: int, scale: float | None, align_corners: bool) -> _Axis:
    """Interpolating a ramp shows where torch samples."""
    ramp = torch.arange(length, dtype=torch.float64)[None, None]
    places = F.interpolate(ramp, None if scale else outputs, scale, "linear", align_corners)
    # Where it samples one place twice, rounding must not take it back to the pixel before.
    share, first = np.modf(places[0, 0].numpy().round(9))
    sources = np.stack([first, np.minimum(first + 1, length - 1)], 1)
    return _Axis(length, sources, np.stack([1 - share, share], 1))
