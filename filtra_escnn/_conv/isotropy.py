"""`isotropic=True`: hiding the square border and the grid of a stride from a convolution.

What is computed here is part of what a checkpoint's weights mean, so it must never change.
"""

import functools
import math
import operator
from collections.abc import Callable, Hashable
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .._basis.constants import tensors_may_be_kept
from .._fourier.backends import BACKENDS
from .convolvers import Convolver, Dense
from .geometry import Geometry


def turned_axes(matrices: np.ndarray) -> tuple[bool, ...]:
    """Which axes of an image a group turns into others. The image's last axis is x."""
    mixing = np.abs(matrices).max(axis=0) * (1 - np.eye(matrices.shape[1]))
    return tuple((mixing.max(axis=0) > 1e-9)[::-1].tolist())


def _offsets(count: int, like: Tensor) -> Tensor:
    """From the centre of so many pixels, in half pixels. torch 2.7 cannot trace `arange` in fx."""
    steps = like.new_ones([count], dtype=torch.int64).cumsum(0)
    return (steps - steps.flip(0)).float()


def disk(x: Tensor, turned: tuple[bool, ...]) -> Tensor:
    """1 at the centre of x, and 0 from the first pixel that its shortest turned side lacks.

    Sizes meet only in tensors, so that a trace holds for any. Every step is rounded correctly, so
    that the grid's symmetries are exact.
    """
    squares, ends = [], []
    for behind, is_turned in enumerate(reversed(turned)):
        if is_turned:
            offsets = _offsets(x.size(-1 - behind), x)
            squares.append((offsets * offsets)[(slice(None), *[None] * behind)])
            ends.append(offsets[-1])
    distance, last = functools.reduce(torch.add, squares).sqrt(), functools.reduce(torch.min, ends)
    edge = ((last + 5) / 4).clamp(max=4)  # 2 pixels wide, and less on sides below 12.
    depth = ((last + 2 - distance) / edge).clamp(0, 1)
    return (depth * (2 - depth)).type_as(x)


def _reach(stride: int) -> int:
    """Three times σ."""
    return math.ceil(1.5 * stride) if stride > 1 else 0


def gaussian(stride: int, like: Tensor) -> Tensor:
    """The taps of the low-pass for a stride, whose σ is half of it."""
    offsets = _offsets(2 * _reach(stride) + 1, like)
    return (offsets * offsets * (-0.5 / stride**2)).softmax(0)


class Isotropy:
    """It goes round a convolver: disk, low-pass, convolution, disk; or the adjoint of those."""

    def __init__(
        self, geometry: Geometry, turned: tuple[bool, ...], channels: tuple[int, int]
    ) -> None:
        self._turned, self.inner_geometry = turned, replace(geometry, padding_mode="zeros")
        self._padding: tuple[tuple[int, ...], str] | None = None
        # Only zeros lie round a disk. Any other padding is for the remaining axis, and comes first.
        has_mode = geometry.padding_mode != "zeros" and any(geometry.before)
        if has_mode and any(p and not t for p, t in zip(geometry.before, turned, strict=True)):
            inner = tuple(p * t for p, t in zip(geometry.before, turned, strict=True))
            self.inner_geometry = replace(self.inner_geometry, before=inner, after=inner)
            rest = map(operator.sub, geometry.margins, self.inner_geometry.margins)
            self._padding = tuple(rest), geometry.padding_mode
        self.ignores_padding_mode = has_mode and self._padding is None
        self._is_transposed = geometry.output_padding is not None
        self._channels = channels[self._is_transposed] * geometry.groups  # On the finer grid.
        self._strides = tuple(s if t else 1 for s, t in zip(geometry.stride, turned, strict=True))
        self._is_strided = max(self._strides) > 1
        self._is_pointwise = geometry.span == 1 and not (self._is_strided or any(geometry.margins))
        size = (geometry.span,) * geometry.dimensions
        self._keeps_size = max(geometry.stride) == 1 and geometry.output_size(size) == size
        self._kept: dict[Hashable, tuple[Hashable, Tensor]] = {}

    def convolve(
        self,
        convolver: Convolver,
        x: Tensor,
        operand: Tensor,
        bias: Tensor | None,
        packed: Tensor | None = None,
    ) -> Tensor:
        mask = self._table("input", x, lambda: disk(x, self._turned))
        if not self._is_pointwise:  # There, the output's disk hides as much.
            x = x * mask
        x = self.padded(x)
        if not self._is_strided:
            y = convolver.convolve(x, operand, bias, packed)
        elif not self._is_transposed:
            y = convolver.convolve(self._low_passed(x), operand, bias, packed)
        else:
            y = self._low_passed(convolver.convolve(x, operand, None, packed))
            if bias is not None:  # A low-passed bias would show the border.
                y = y + bias.view(-1, *[1] * len(self._turned)).type_as(y)
        if not self._keeps_size:
            mask = self._table("output", y, lambda: disk(y, self._turned))
        return y.mul_(mask.type_as(y))

    def padded(self, x: Tensor) -> Tensor:
        return x if self._padding is None else F.pad(x, *self._padding)

    def _low_passed(self, x: Tensor) -> Tensor:
        """In planes, since torch's depthwise `conv3d` takes ten times as long on a CPU."""
        # Under dynamic shapes these would be symbols, on which torch.compile spends minutes.
        channels, *depth, rows, columns = map(operator.index, (self._channels, *self._strides))
        if not depth:
            return self._in_planes(x, channels, rows, columns)
        y = x
        if max(rows, columns) > 1:  # All channels have one filter, so they may change places.
            y = x.reshape(-1, channels, x.size(3), x.size(4))
            y = self._in_planes(y, channels, rows, columns)
        if depth[0] > 1:
            y = self._in_planes(y.reshape_as(x).flatten(3), channels, depth[0], 1)
        return y.reshape_as(x)

    def _in_planes(self, x: Tensor, channels: int, *strides: int) -> Tensor:
        def taps() -> Tensor:
            rows, columns = (gaussian(stride, x) for stride in strides)
            return (rows[:, None] * columns).repeat(channels, 1, 1, 1).type_as(x)

        padding = [_reach(stride) for stride in strides]
        return F.conv2d(x, self._table(strides, x, taps), None, 1, padding, 1, channels)

    def _table(self, name: Hashable, like: Tensor, make: Callable[[], Tensor]) -> Tensor:
        """The last one of that name, if it was made for such a tensor."""
        if not (isinstance(like, Tensor) and tensors_may_be_kept()):
            return make()
        backend = BACKENDS.get(like.device.type)
        if backend and backend.is_capturing():  # The graph would outlive a table that is kept.
            return make()
        case, kept = (like.shape[2:], like.dtype, like.device), self._kept.get(name)
        if kept is None or kept[0] != case:
            with torch.inference_mode(False):  # A later call may save it for a backward pass.
                self._kept[name] = kept = case, make()
        return kept[1]

    def module(self, dense: Dense, kernel: Tensor, bias: Tensor | None) -> torch.nn.Module:
        """A module that convolves like this and needs only torch, with its own storage."""
        convolve = functools.partial(self.convolve, dense)

        class IsotropicConv(torch.nn.Module):
            weight: Tensor
            bias: Tensor | None

            def forward(self, x: Tensor) -> Tensor:
                return convolve(x, self.weight, self.bias)

        plain = IsotropicConv()
        for name, values in ("weight", kernel), ("bias", bias):
            copy = None if values is None else torch.nn.Parameter(values.detach().clone())
            plain.register_parameter(name, copy)
        return torch.fx.symbolic_trace(plain).eval()
