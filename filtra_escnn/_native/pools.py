"""The compiled pools as a stage of a fast export."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx.node import Argument

from .._jit.program import ABSENT, Span, Step
from . import max_pool, resample
from .max_pool import PoolWindow
from .stage import Planned, Stage
from .suitable import MOST_PIXELS, no_images
from .taps import Taps

Sides = tuple[int, ...]
Weights = Sequence[Sequence[float]]  # Along each axis.
Steps = Callable[[Span, Span], tuple[torch.Size, list[Step]]]
HALVING = PoolWindow((2, 2), (2, 2), (0, 0), (1, 1), False)


def blur(x: Tensor, weights: Weights, stride: Sides, padding: Sides) -> Tensor:
    """Each channel by the same separable filter."""
    kernel = x.new_ones(x.shape[1], 1)
    for along in weights:
        kernel = kernel[..., None] * x.new_tensor(along)
    return (F.conv3d if x.ndim == 5 else F.conv2d)(x, kernel, None, stride, padding, 1, x.shape[1])


def _blurring(shape: torch.Size, weights: Weights, stride: Sides, padding: Sides) -> Steps:
    sides, axes = blur(no_images(shape), weights, stride, padding).shape[2:], []
    for inputs, outputs, along, step, margin in zip(
        shape[2:], sides, weights, stride, padding, strict=True
    ):
        sources = np.add.outer(np.arange(outputs) * step - margin, np.arange(len(along)))
        axes.append(Taps.of(inputs, sources, np.array(along)))
    return partial(resample.resample_steps, shape, axes)


def _maxima(shape: torch.Size, *arguments: Sides) -> Steps | None:
    window = PoolWindow._make(arguments)
    return partial(max_pool.max_pool_steps, shape, window) if max_pool.covers(window) else None


def _averages(
    shape: torch.Size, size: Sides, stride: Sides, padding: Sides, ceil: bool
) -> Steps | None:
    if not resample.covers_average(len(shape) - 2, size, stride, padding, ceil):
        return None
    return partial(resample.resample_steps, shape, resample.averaging(shape, size, stride, padding))


def _interpolation(
    shape: torch.Size, size: Sides | None, scale: resample.Scale, corners: bool
) -> Steps:
    return partial(
        resample.resample_steps, shape, resample.interpolating(shape, size, scale, corners)
    )


# Each kind as a function of a tensor, and as steps.
POOLS: dict[str, tuple[Callable[..., Tensor], Callable[..., Steps | None]]] = {
    "max": (lambda x, *window: max_pool.max_pool(x, PoolWindow(*window)), _maxima),
    "average": (resample.avg_pool, _averages),
    "bilinear": (resample.linear, _interpolation),
    "blur": (blur, _blurring),
}


class CompiledPool(Stage):
    """Saved files hold its kind and its arguments."""

    def __init__(self, kind: str, *arguments: Argument) -> None:
        super().__init__()
        self.kind, self.arguments = kind, arguments

    def forward(self, x: Tensor) -> Tensor:
        return POOLS[self.kind][0](x, *self.arguments)

    def plan(self, *shapes: torch.Size) -> Planned | None:
        (shape,) = shapes
        is_covered = len(shape) in (4, 5) and shape[2:].numel() <= MOST_PIXELS
        steps = POOLS[self.kind][1](shape, *self.arguments) if is_covered else None
        if steps is None:
            return None
        return Planned(
            steps(ABSENT, ABSENT)[0],
            lambda at: steps(at.inputs[0], at.output)[1],
            is_halving=(self.kind, self.arguments) == ("max", HALVING),
        )

    def extra_repr(self) -> str:
        return ", ".join(map(repr, (self.kind, *self.arguments)))
