"""Average pooling and linear upsampling. On NCHW, torch's own are scalar."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .._torch import untracked_view
from . import native
from .structs import Structs
from .suitable import is_large_nchw, is_readable

Sides = tuple[int, ...]
Transpose = Callable[[Tensor], Tensor]
# For each thread. The vectors run across the planes, and with fewer torch is the faster.
PLANES_TO_AVERAGE, PLANES_TO_INTERPOLATE = 4, 16
WIDEST_WINDOW = 8  # Each term is divided before it is added, so a long sum would drift.


class _Axis(Structs):
    """Place i of the output is the sum over t of factors[i, t] times place sources[i, t]."""

    def __init__(self, length: int, sources: np.ndarray, factors: np.ndarray) -> None:
        super().__init__()
        self.struct = native.AxisTaps(length, *sources.shape, self.entries(sources, factors))


def avg_pool(x: Tensor, size: Sides, stride: Sides, padding: Sides, ceil_mode: bool) -> Tensor:
    window, is_volume = (size, stride, padding, ceil_mode), x.ndim == 5
    torchs = F.avg_pool3d if is_volume else F.avg_pool2d
    are_whole = all(isinstance(sides, tuple) and len(sides) == x.ndim - 2 for sides in window[:3])
    is_usual = are_whole and not ceil_mode and max(size) <= WIDEST_WINDOW
    if not (is_usual and _suits(x, PLANES_TO_AVERAGE)):
        return torchs(x, *window)
    # On an empty batch, torch only checks the arguments and works out the shape.
    shape, sides = x.shape, torchs(x.detach()[:0], *window).shape[2:]

    def torchs_gradient(gradient: Tensor) -> Tensor:
        aten = torch.ops.aten
        backward = aten.avg_pool3d_backward if is_volume else aten.avg_pool2d_backward
        return backward.default(gradient, gradient.new_empty(shape), *window, True, None)

    axes = list(map(_averaging, shape[2:], sides, size, stride, padding))
    return _Resample.apply(x, axes, torchs_gradient)


def linear(
    x: Tensor, size: Sides | None, scale: float | Sequence[float] | None, align_corners: bool
) -> Tensor:
    """Bilinear or trilinear interpolation."""
    mode = "trilinear" if x.ndim == 5 else "bilinear"
    if not _suits(x, PLANES_TO_INTERPOLATE):
        return F.interpolate(x, size, scale, mode, align_corners)
    shape, sides = (
        x.shape,
        F.interpolate(x.detach()[:0], size, scale, mode, align_corners).shape[2:],
    )
    scales = scale if isinstance(scale, Sequence) else [scale] * len(sides)

    def torchs_gradient(gradient: Tensor) -> Tensor:
        aten = torch.ops.aten
        backward = (
            aten.upsample_trilinear3d_backward
            if mode == "trilinear"
            else aten.upsample_bilinear2d_backward
        )
        return backward.default(gradient, sides, shape, align_corners, *scales)

    axes = list(map(_interpolating, shape[2:], sides, scales, [align_corners] * len(sides)))
    return _Resample.apply(x, axes, torchs_gradient)


def _suits(x: Tensor, planes: int) -> bool:
    is_large = is_readable(x) and is_large_nchw(x)
    return is_large and x.shape[:-2].numel() >= planes * torch.get_num_threads()


class _Pass(NamedTuple):
    """The library's map of some planes."""

    planes: int
    down: _Axis
    across: _Axis

    def apply(self, given: Tensor, is_transposed: bool = False) -> Tensor:
        axes = self.down.struct, self.across.struct
        result = given.new_empty(
            self.planes, *(a.input if is_transposed else a.output for a in axes)
        )
        x, y = (result, given) if is_transposed else (given, result)
        call = native.Resampling(
            x.data_ptr(),
            y.data_ptr(),
            self.planes,
            native.threads_for(x.numel() + y.numel()),
            *axes,
        )
        native.run("resample_gradient" if is_transposed else "resample", call)
        return result


def _passes(planes: int, axes: list[_Axis]) -> list[_Pass]:
    """A volume's depth takes a pass of its own, on the side where the slices are smaller."""
    *depth, down, across = axes
    if not depth:
        return [_Pass(planes, down, across)]
    (deep,) = depth
    before, after = (
        down.struct.input * across.struct.input,
        down.struct.output * across.struct.output,
    )
    area = min(before, after)
    columns = _Pass(planes, deep, _unchanged(area))
    if before < after:
        return [columns, _Pass(planes * deep.struct.output, down, across)]
    return [_Pass(planes * deep.struct.input, down, across), columns]


class _ResampleContext(Protocol):
    shape: torch.Size
    passes: list[_Pass]
    torchs_gradient: Transpose


class _Resample(torch.autograd.Function):
    @staticmethod
    def forward(ctx: _ResampleContext, x: Tensor, axes: list[_Axis], torchs: Transpose) -> Tensor:
        ctx.shape, ctx.torchs_gradient = x.shape, torchs
        ctx.passes = _passes(x.shape[0] * x.shape[1], axes)
        for each in ctx.passes:
            x = each.apply(x)
        sides = (axis.struct.output for axis in axes)
        return untracked_view(x, torch.Size([*ctx.shape[:2], *sides]))

    @staticmethod
    def backward(ctx: _ResampleContext, gradient: Tensor) -> tuple[Tensor, None, None]:
        if torch.is_grad_enabled() or not is_readable(gradient) or gradient.stride(-1) != 1:
            return ctx.torchs_gradient(gradient), None, None
        for each in reversed(ctx.passes):
            gradient = each.apply(gradient.contiguous(), is_transposed=True)
        return untracked_view(gradient, ctx.shape), None, None


@functools.lru_cache
def _unchanged(length: int) -> _Axis:
    return _Axis(length, np.empty((length, 0)), np.empty((length, 0)))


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
