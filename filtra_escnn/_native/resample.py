"""Average pooling, and the gradient of bilinear upsampling. On NCHW, torch's own are scalar."""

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
# Dividing each term by one of these rounds as dividing their sum does.
EXACT_WINDOWS = {1, 2, 4, 8}
FEWEST_PLANES = 8  # The vectors run across the planes.


def suits(x: Tensor) -> bool:
    return is_readable(x) and is_large_nchw(x) and x.shape[0] * x.shape[1] >= FEWEST_PLANES


class _Axis(Structs):
    """Place i of the output is the sum over t of factors[i, t] times place sources[i, t]."""

    def __init__(self, length: int, sources: np.ndarray, factors: np.ndarray) -> None:
        super().__init__()
        self.struct = native.AxisTaps(length, *sources.shape, self.entries(sources, factors))


def avg_pool2d(x: Tensor, size: Pair, stride: Pair, padding: Pair, ceil_mode: bool) -> Tensor:
    window = size, stride, padding, ceil_mode
    are_pairs = all(isinstance(sides, tuple) and len(sides) == 2 for sides in window[:3])
    if not (suits(x) and are_pairs and not ceil_mode and EXACT_WINDOWS.issuperset(size)):
        return F.avg_pool2d(x, *window)
    # On an empty batch, torch only checks the arguments and works out the shape.
    shape, sides = x.shape, F.avg_pool2d(x.detach()[:0], *window).shape[2:]
    axes = list(map(_averaging, shape[2:], sides, size, stride, padding))

    def forward(x: Tensor) -> Tensor:
        y = x.new_empty((*shape[:2], *sides))
        _run("resample", x, y, axes)
        return y

    def torchs_gradient(gradient: Tensor) -> Tensor:
        like = gradient.new_empty(shape)
        return torch.ops.aten.avg_pool2d_backward.default(gradient, like, *window, True, None)

    return apply_linear(x, forward, functools.partial(_gradient, shape, axes, torchs_gradient))


def upsampled(
    x: Tensor, forward: Map, align_corners: bool, factors: Sequence[float | None]
) -> Tensor:
    """`forward(x)`, which upsamples bilinearly with these options, with a quicker gradient."""
    shape = x.shape

    def transpose(gradient: Tensor) -> Tensor:
        sides = gradient.shape[2:]
        axes = list(map(_interpolating, shape[2:], sides, factors, [align_corners] * 2))
        backward = torch.ops.aten.upsample_bilinear2d_backward.default
        return _gradient(
            shape, axes, lambda g: backward(g, sides, shape, align_corners, *factors), gradient
        )

    return apply_linear(x, forward, transpose)


def to_nchw(x: Tensor) -> Tensor:
    """`x.contiguous()`, for a tensor that the library can read and that needs no gradient."""
    if not x.is_contiguous(memory_format=torch.channels_last):
        return x.contiguous()
    y, (batch, channels, height, width) = x.new_empty(x.shape), x.shape
    sizes = batch, channels, height * width, torch.get_num_threads()
    native.run("reorder", native.Reordering(x.data_ptr(), y.data_ptr(), *sizes))
    return y


def _gradient(shape: torch.Size, axes: list[_Axis], torchs: Map, gradient: Tensor) -> Tensor:
    if torch.is_grad_enabled() or not is_readable(gradient) or gradient.stride(3) != 1:
        return torchs(gradient)
    result = gradient.new_empty(shape)
    _run("resample_gradient", result, gradient.contiguous(), axes)
    return result


def _run(kernel: str, x: Tensor, y: Tensor, axes: list[_Axis]) -> None:
    sizes = x.shape[0] * x.shape[1], torch.get_num_threads()
    taps = (axis.struct for axis in axes)
    native.run(kernel, native.Resampling(x.data_ptr(), y.data_ptr(), *sizes, *taps))


@functools.lru_cache
def _averaging(length: int, outputs: int, size: int, stride: int, padding: int) -> _Axis:
    sources = np.add.outer(np.arange(outputs) * stride - padding, np.arange(size))
    return _Axis(length, sources, np.full(sources.shape, 1 / size))


@functools.lru_cache
def _interpolating(length: int, outputs: int, factor: float | None, align_corners: bool) -> _Axis:
    """Each step is rounded to float32 where torch rounds it."""
    places = np.arange(outputs, dtype=np.float64)
    if outputs == length:
        return _Axis(length, np.stack([places, places], 1), np.resize([1, 0], (outputs, 2)))
    if align_corners:
        exact = places * np.float32((length - 1) / max(outputs - 1, 1))
    else:
        exact = (places + 0.5) * np.float32(1 / factor if factor else length / outputs) - 0.5
    position = np.maximum(exact, 0).astype(np.float32)
    first = np.minimum(np.floor(position), length - 1)
    share = np.minimum(position - first, 1)
    sources = np.stack([first, np.minimum(first + 1, length - 1)], 1)
    return _Axis(length, sources, np.stack([1 - share, share], 1))
