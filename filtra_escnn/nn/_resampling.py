"""Halving and doubling an image, centred at any size.

The coarse grid has the same centre as the fine one. So its pixels lie on fine pixels along an odd
side, and between two along an even side. Both modules weigh pixels by their distance.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .._hosts.modules.wrapping import checked_tensor
from .._hosts.protocols import FieldType, GeometricTensor
from .._native.resample import resampled
from .._native.suitable import can_take, is_large_nchw
from .._native.taps import Taps
from ._module import FieldModule


class _Resampling(FieldModule):
    def __init__(self, in_type: FieldType) -> None:
        super().__init__(in_type)
        if in_type.gspace.dimensionality not in (2, 3):
            raise ValueError(f"in_type={in_type} has no grid; use a gspace on R2 or R3")

    def _image(self, input: GeometricTensor) -> Tensor:
        x = checked_tensor(input, self.in_type)
        if x.ndim != 2 + self.in_type.gspace.dimensionality:
            raise ValueError(f"input has the shape {list(x.shape)}; use a batch of grids")
        return x

    def _resampled(self, input: GeometricTensor, fine: Sequence[int], up: bool) -> GeometricTensor:
        x, channels = input.tensor, self.in_type.size
        if torch.is_autocast_enabled("cpu") or not can_take(x, is_large_nchw):
            return self._output(input, _weighted_means(x, channels, fine, up))
        shape = x.shape

        def torchs_gradient(gradient: Tensor) -> Tensor:
            zeros = torch.zeros(shape, dtype=gradient.dtype, device="cpu", requires_grad=True)
            is_traced = torch.is_grad_enabled()
            with torch.enable_grad():
                y = _weighted_means(zeros, channels, fine, up)
            return torch.autograd.grad(y, zeros, gradient, create_graph=is_traced)[0]

        return self._output(input, resampled(x, torchs_gradient, _taps, tuple(fine), up))


class Downsample(_Resampling):
    """Halve each side, rounding up. Unlike a stride or a pool, it is equivariant at every size.

    Each output is a weighted mean, with the weights 1, 2, 1 along an odd side and 1, 3, 3, 1 along
    an even one. It takes fields of any kind, in two or three dimensions.

    Args:
        in_type: the field type of the input, and of the output.

    >>> import filtra_escnn, torch
    >>> from escnn import gspaces
    >>> space = gspaces.rot2dOnR2(8)
    >>> fields = space.type(space.regular_repr)
    >>> filtra_escnn.nn.Downsample(fields)(fields(torch.randn(2, 8, 28, 33))).shape
    torch.Size([2, 8, 14, 17])
    """

    def forward(self, input: GeometricTensor) -> GeometricTensor:
        return self._resampled(input, self._image(input).shape[2:], up=False)

    def evaluate_output_shape(self, input_shape: Sequence[int]) -> Sequence[int]:
        return (*input_shape[:2], *_halved(input_shape[2:]))


class Upsample(_Resampling):
    """Interpolate linearly, back to the grid that a `Downsample` was given.

    Call it as `upsample(input, size)`, with the sides of that grid. Without them it doubles each
    side. It is equivariant at every size.

    Args:
        in_type: the field type of the input, and of the output.

    >>> import filtra_escnn, torch
    >>> from escnn import gspaces
    >>> space = gspaces.rot2dOnR2(8)
    >>> fields = space.type(space.regular_repr)
    >>> filtra_escnn.nn.Upsample(fields)(fields(torch.randn(2, 8, 14, 17)), (28, 33)).shape
    torch.Size([2, 8, 28, 33])
    """

    def forward(self, input: GeometricTensor, size: Sequence[int] | None = None) -> GeometricTensor:
        coarse = list(self._image(input).shape[2:])
        if size is None:
            size = [2 * side for side in coarse]
        elif not isinstance(size, Sequence) or _halved(size) != coarse:
            raise ValueError(
                f"size={size} does not halve to the input's sides, {coarse}; for each of those "
                "use twice as much, or one less than that"
            )
        return self._resampled(input, size, up=True)

    def evaluate_output_shape(self, input_shape: Sequence[int]) -> Sequence[int]:
        return (*input_shape[:2], *[2 * side for side in input_shape[2:]])


def _halved(sides: Sequence[int]) -> list[int]:
    return [(side - 1) // 2 + 1 for side in sides]


def _taps(shape: torch.Size, fine: Sequence[int], up: bool) -> list[Taps]:
    """The same means, for the CPU kernel."""
    axes = []
    for side, coarse in zip(fine, _halved(fine), strict=True):
        weights = np.array([1, 2, 1] if side % 2 else [1, 3, 3, 1])
        sources = np.add.outer(2 * np.arange(coarse) - 1, np.arange(len(weights)))
        taps = Taps.of(side, sources, weights)
        taps = taps.transposed() if up else taps
        totals = np.bincount(taps.targets, taps.factors)
        axes.append(taps._replace(factors=taps.factors / totals[taps.targets]))
    return axes


def _weighted_means(x: Tensor, channels: int, fine: Sequence[int], up: bool) -> Tensor:
    """Dividing by the weights' sum keeps a constant image constant, at its border too."""
    total = _weighted_sums(x.new_ones(1, 1, *x.shape[2:]), 1, fine, up)
    return _weighted_sums(x, channels, fine, up) / total


def _weighted_sums(x: Tensor, channels: int, fine: Sequence[int], up: bool) -> Tensor:
    """A volume goes by planes, since torch's depthwise `conv3d` is slow."""
    if len(fine) == 2:
        y = _in_planes(x, channels, fine, up)
    else:  # All channels have one filter, so they may change places with the slices.
        y = _in_planes(x.reshape(-1, channels, *x.shape[3:]), channels, fine[1:], up)
        plane = y.shape[2:]
        y = y.reshape(*x.shape[:3], plane[0] * plane[1])
        y = _in_planes(y, channels, fine[:1], up).unflatten(3, plane)
    if up:  # An odd side came out one too long.
        for axis, side in enumerate(fine, start=2):
            y = y.narrow(axis, 0, side)
    return y


def _in_planes(x: Tensor, channels: int, fine: Sequence[int], up: bool) -> Tensor:
    """Down the columns and, if `fine` has a second side, along the rows."""
    kernel = _window(fine[0], x)[:, None]
    stride, padding = (2, 1), (2, 0)
    if len(fine) == 2:
        kernel, stride, padding = kernel * _window(fine[1], x), (2, 2), (2, 2)
    kernel = kernel.repeat(channels, 1, 1, 1)
    if not up:
        return F.conv2d(x, kernel, None, stride, padding, groups=channels)
    return F.conv_transpose2d(x, kernel, None, stride, padding, (1, stride[1] - 1), channels)


def _window(side: int, like: Tensor) -> Tensor:
    """Five weights. The parity is a number and not a branch, so one graph takes every size."""
    half_pixels = torch.arange(-5, 5, 2, device=like.device) + side % 2
    return (4 - half_pixels.abs()).clamp(min=0).to(like.dtype) / 8
