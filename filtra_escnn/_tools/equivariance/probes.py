"""The error that one module makes off the grid, on the features that its model gives it."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from ..._hosts.geometric import geometric, is_geometric, tensor_of
from ..._hosts.protocols import FieldType
from ..._math.waves import axis_directions, in_dimensions, pixel_positions
from ..watching import Nested, leaves, watching
from .baseline import norm, relative
from .inputs import Inputs, Size
from .subject import Subject, as_array

PATCH = {2: 15, 3: 9}  # The side of the central features that are turned.
HIGHEST_FREQUENCY = 0.9 * np.pi  # The grid can carry this at every angle.
WINDOW = 0.8  # The σ of the mean about the output's centre, in its pixels. Aliases show in it.
WINDOW_SIDE = 7
MOST_PIXELS = 1 << 17  # Of a probe. Only a very long stride needs more.


class Call(NamedTuple):
    """A module that made one image from another, and called none that does."""

    module: torch.nn.Module
    x: torch.Tensor
    in_type: FieldType | None
    out_size: Size

    @property
    def strides(self) -> list[int]:
        sides = zip(self.x.shape[2:], self.out_size, strict=True)
        return [max(1, round(n / m)) for n, m in sides]

    @property
    def span(self) -> int:
        size, dilation = (getattr(self.module, name, 1) for name in ("kernel_size", "dilation"))
        return int((np.max(size) - 1) * np.max(dilation) + 1)

    def on(self, x: torch.Tensor) -> tuple[np.ndarray, FieldType | None]:
        y = self.module(x if self.in_type is None else geometric(x, self.in_type))
        return as_array(y.tensor if is_geometric(y) else y), y.type if is_geometric(y) else None


def innermost_calls(subject: Subject, inputs: Inputs) -> list[Call]:
    calls: list[Call] = []
    running: list[tuple[int, tuple[torch.Tensor, FieldType | None] | None]] = []

    def image(nested: Nested) -> tuple[torch.Tensor, FieldType | None] | None:
        first, *others = *leaves(nested).values(), None
        x = tensor_of(first)
        if len(others) > 1 or x is None or x.dim() != 2 + len(inputs.size) or x.shape[-1] == 1:
            return None
        return x, first.type if is_geometric(first) else None

    def enter(module: torch.nn.Module, arguments: Nested) -> None:
        given = image(arguments)  # The module may overwrite it.
        running.append((len(calls), given and (given[0].clone(), given[1])))

    def leave(module: torch.nn.Module, result: Nested) -> None:
        (earlier, given), made = running.pop(), image(result)
        if given and made and len(calls) == earlier:
            calls.append(Call(module, *given, tuple(made[0].shape[2:])))

    with watching(subject.model, enter, leave):
        subject(inputs)
    return calls


def inner_error(subject: Subject, call: Call, matrix: np.ndarray) -> float:
    """Far from any border: the features are turned exactly, as a sum of cosines."""
    size, sides = call.x.shape[2:], []
    for side, stride in zip(size, call.strides, strict=True):  # As centred as the real size is.
        least = WINDOW_SIDE * stride + call.span
        sides.append(least + (side - least) % (2 * stride))
    if math.prod(sides) > MOST_PIXELS:
        return math.nan
    patch = _middle(as_array(call.x), [min(n, PATCH[len(size)] - 1 + n % 2) for n in size])

    def centre(g: np.ndarray) -> tuple[np.ndarray, FieldType | None]:
        x = _continued(patch, pixel_positions(*sides) @ in_dimensions(len(size), g))
        x = _acted(subject, call.in_type, g, x)
        y, out_type = call.on(torch.from_numpy(x).to(call.x.dtype).to(call.x.device))
        window = np.exp(-np.square(pixel_positions(*y.shape[2:]) / WINDOW).sum(-1) / 2)
        return np.tensordot(y, window, window.ndim), out_type

    (upright, out_type), (turned, _) = centre(np.eye(len(matrix))), centre(matrix)
    gap = turned - _acted(subject, out_type, matrix, upright)
    return relative(norm(gap), norm(upright - upright.mean(0)))


def border_error(call: Call) -> float:
    """How much the output changes if the features go on beyond the border, as they are there."""
    margins = [stride * -(-call.span // stride) for stride in call.strides]
    wide, _ = call.on(F.pad(call.x, np.repeat(margins[::-1], 2).tolist(), "replicate"))
    y, _ = call.on(call.x.clone())
    means = y.mean((0, *range(2, y.ndim)), keepdims=True)
    return relative(norm(y - _middle(wide, y.shape[2:])), norm(y - means))


def spoiling_rims(modules: Sequence[torch.nn.Module]) -> Callable[[torch.nn.Module, Nested], None]:
    """An observer that changes the outermost pixels of what these modules return."""

    def leave(module: torch.nn.Module, result: Nested) -> None:
        if module in modules and (y := tensor_of(result)) is not None:
            for axis, end in itertools.product(range(2, y.dim()), (0, -1)):
                y.select(axis, end).add_(1)

    return leave


def _middle(batch: np.ndarray, sides: Sequence[int]) -> np.ndarray:
    for axis, side in enumerate(sides, 2):
        batch = batch.take(np.arange(side) + (batch.shape[axis] - side) // 2, axis)
    return batch


def _acted(
    subject: Subject, field_type: FieldType | None, matrix: np.ndarray, batch: np.ndarray
) -> np.ndarray:
    """A plain tensor's channels stay. A module that suits it treats each of them on its own."""
    return batch if field_type is None else subject.action(field_type).on_channels(matrix, batch)


def _continued(patch: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The patch, mirrored at its edges without end and band-limited, at these places."""
    sides = patch.shape[2:]
    steps = np.indices(sides).reshape(len(sides), -1).T * np.pi / sides
    frequencies = steps[np.linalg.norm(steps, axis=1) <= HIGHEST_FREQUENCY].astype(np.float32)

    def cosines(positions: np.ndarray) -> np.ndarray:
        offsets = (positions * axis_directions(len(sides)))[..., ::-1].reshape(-1, len(sides))
        from_edge = (offsets + np.array(sides) / 2).astype(np.float32)
        each = map(np.multiply.outer, from_edge.T, frequencies.T)
        return functools.reduce(np.multiply, map(np.cos, each))

    basis = cosines(pixel_positions(*sides))  # Its columns are orthogonal.
    amplitudes = patch.reshape(-1, len(basis)) @ (basis / np.square(basis).sum(0))
    return (amplitudes @ cosines(places).T).reshape(*patch.shape[:2], *places.shape[:-1])
