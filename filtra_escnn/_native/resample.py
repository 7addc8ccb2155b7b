"""Average pooling and bilinear upsampling. On NCHW, torch's own are scalar."""

import functools
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from . import native
from .linear import Map, apply_linear
from .structs import Structs
from .suitable import is_large_nchw, is_readable

Pair = tuple[int, int]
FEWEST_PLANES = 8  # The vectors run across the planes.
WIDEST_WINDOW = 8  # Each term is divided before it is added, so a long sum would drift.


class _Axis(Structs):
    """Place i of the output is the sum over t of factors[i, t] times place sources[i, t]."""

    def __init__(self, length: int, sources: np.ndarray, factors: np.ndarray) -> None:
        super().__init__()
        self.struct = native.AxisTaps(length, *sources.shape, self.entries(sources, factors))


def avg_pool2d(x: Tensor, size: Pair, stride: Pair, padding: Pair, ceil_mode: bool) -> Tensor:
    window = size, stride, padding, ceil_mode
    are_pairs = all(isinstance(sides, tuple) and len(sides) == 2 for sides in window[:3])
    if not (are_pairs and not ceil_mode and max(size) <= WIDEST_WINDOW and _suits(x)):
        return F.avg_pool2d(x, *window)
    # On an empty batch, torch only checks the arguments and works out the shape.
    shape, sides = x.shape, F.avg_pool2d(x.detach()[:0], *window).shape[2:]

    def torchs_gradient(gradient: Tensor) -> Tensor:
        like = gradient.new_empty(shape)
        return torch.ops.aten.avg_pool2d_backward.default(gradient, like, *window, True, None)

    axes = list(map(_averaging, shape[2:], sides, size, stride, padding))
    return _resample(x, axes, torchs_gradient)


def bilinear(
    x: Tensor, size: Pair | None, scale: float | Sequence[float] | None, align_corners: bool
) -> Tensor:
    if not _suits(x):
        return F.interpolate(x, size, scale, "bilinear", align_corners)
    empty = F.interpolate(x.detach()[:0], size, scale, "bilinear", align_corners)
    shape, sides = x.shape, empty.shape[2:]
    scales = scale if isinstance(scale, Sequence) else (scale, scale)

    def torchs_gradient(gradient: Tensor) -> Tensor:
        backward = torch.ops.aten.upsample_bilinear2d_backward.default
        return backward(gradient, sides, shape, align_corners, *scales)

    axes = list(map(_interpolating, shape[2:], sides, scales, [align_corners] * 2))
    return _resample(x, axes, torchs_gradient)


def _suits(x: Tensor) -> bool:
    return is_readable(x) and is_large_nchw(x) and x.shape[0] * x.shape[1] >= FEWEST_PLANES


def _resample(x: Tensor, axes: list[_Axis], torchs_gradient: Map) -> Tensor:
    shape = x.shape

    def run(kernel: str, input: Tensor, output: Tensor) -> None:
        sizes = shape[0] * shape[1], torch.get_num_threads()
        pointers = input.data_ptr(), output.data_ptr()
        native.run(kernel, native.Resampling(*pointers, *sizes, *(axis.struct for axis in axes)))

    def forward(x: Tensor) -> Tensor:
        y = x.new_empty((*shape[:2], *(axis.struct.output for axis in axes)))
        run("resample", x, y)
        return y

    def transpose(gradient: Tensor) -> Tensor:
        if torch.is_grad_enabled() or not is_readable(gradient) or gradient.stride(3) != 1:
            return torchs_gradient(gradient)
        result = gradient.new_empty(shape)
        run("resample_gradient", result, gradient.contiguous())
        return result

    return apply_linear(x, forward, transpose)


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
