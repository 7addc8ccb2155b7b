"""A model's outputs on upright images, and how far those on turned images are from them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from ..._hosts.host import is_layer
from ..._math.waves import axis_directions
from .actions import IDENTITY, Action, Move
from .inputs import Inputs, Size
from .steerable import conjugated
from .subject import ROUNDING, Batch, Subject

STEP = float(np.finfo(np.float32).eps)  # The hosts' bases are this coarse even in float64.
BLANK = 1e-6  # The gain of a blank image. At 0, a model that divides by a norm would give NaN.
CHUNK = 1 << 18  # Arrays are compared about this many values at a time.
# The distances between an output's pixels that are tried, in pixels of the input.
OUTPUT_SPACINGS = 1, 2, 3, 4, 8, 16, 32, 1 / 2, 1 / 4


def distance(
    actual: np.ndarray, expected: np.ndarray, move: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> float:
    """‖actual − move(expected)‖ for two batches, with no temporary of their size."""
    squares, parts = 0.0, max(1, min(len(expected), expected.size // CHUNK))
    for ours, theirs in zip(*(np.array_split(x, parts) for x in (actual, expected)), strict=True):
        if ours.shape != (theirs := move(theirs)).shape:
            return math.inf
        with np.errstate(invalid="ignore"):
            difference = (ours - theirs).astype(float, copy=False).ravel("K")
        squares += difference @ difference
    return math.sqrt(squares)


def norm(batch: np.ndarray) -> float:
    return distance(batch, np.broadcast_to(batch.dtype.type(0), batch.shape))


def relative(difference: float, scale: float) -> float:
    return difference / scale if scale else difference and difference * math.inf


def at_pixel(batch: np.ndarray, place: Sequence[int]) -> np.ndarray:
    for index in place:
        batch = batch[:, :, index]
    return batch


def at_centre(batch: np.ndarray) -> np.ndarray:
    return at_pixel(batch, [side // 2 for side in batch.shape[2:]])


class Baseline:
    """Whole outputs, for the grid's symmetries. Given a size, the central pixel of such outputs."""

    def __init__(self, subject: Subject, inputs: Inputs, size: Size | None = None) -> None:
        self.subject, self.inputs, self.size = subject, inputs, size
        if size is not None:
            # A model may pool over the image, whose corners change when the waves turn.
            turning = inputs.group.turning_axes[: len(size)][::-1]
            fades = not is_layer(subject.model) and bool((np.compress(turning, size) == 1).all())
            self.inputs = inputs = replace(inputs, pivot=self._pivot(size), fades=fades)
        self.outputs = {p: Batch(y.copy(), kind) for p, (y, kind) in self._run(inputs).items()}

        responses = self._distances(replace(inputs, gain=BLANK, seed=inputs.seed + 1))
        jitters = self._distances(replace(inputs, gain=1 + 2 * STEP))
        step = min(STEP, torch.finfo(subject.like.dtype).eps)
        self.scales: dict[str, float] = {}  # The part of each output that depends on the input.
        self.rounding: dict[str, float] = {}  # The difference that rounding explains.
        self.modest: dict[str, float] = {}  # The same, for a model that magnifies it only a little.
        self.constant: list[str] = []
        for path, (values, _) in self.outputs.items():
            whole = norm(values)
            spread = distance(values[1:], values[:-1]) if len(values) > 1 else math.inf
            # A saturated output is far from its blank one, and yet the same for every image.
            scale = min(whole, responses[path], 100 * spread)
            clear = min(scale, spread) / 4  # A broken model is further off than this.
            self.rounding[path] = min(4 * jitters[path] + 2 * step * whole, clear)
            self.modest[path] = min(self.rounding[path], 5 * ROUNDING * scale + 2 * step * whole)
            if clear <= (4 * jitters[path] / STEP + 2 * whole) * step < math.inf:
                self.constant.append(path)
            self.scales[path] = whole if path in self.constant else scale

    def errors(self, move: Move, actions: dict[str, Action]) -> list[float]:
        """One for each output that the move concerns."""
        with conjugated(self.subject, move):
            outputs = self._run(self.inputs.moved(move))
        errors, move = [], move if self.size is None else move._replace(pixels=IDENTITY)
        for path, (actual, _) in outputs.items():
            if move.concerns(actions[path]):
                expected = partial(actions[path].moved, move)
                difference = distance(actual, self.outputs[path].values, expected)
                scale = self.scales[path]
                if difference <= self.rounding[path] and path not in self.constant:
                    scale = max(scale, self.rounding[path] / ROUNDING)
                errors.append(relative(difference, scale))
        return errors

    def _run(self, inputs: Inputs) -> dict[str, Batch]:
        if self.size is None:
            return self.subject(inputs)
        return {
            path: Batch(at_centre(values), kind)
            for path, (values, kind) in self.subject(inputs).items()
            if values.shape[2:] == self.size
        }

    def _distances(self, inputs: Inputs) -> dict[str, float]:
        return {p: distance(y, self.outputs[p].values) for p, (y, _) in self._run(inputs).items()}

    def _pivot(self, size: Size) -> np.ndarray:
        """An even output has no pixel at the centre, but one half a step from it."""
        halves = np.diag((1 - np.array(size[::-1]) % 2) * axis_directions(len(size)) / 2)
        centre = [side // 2 for side in size]

        def pixel(pivot: np.ndarray, place: list[int]) -> np.ndarray:
            outputs = self.subject(replace(self.inputs.few(), pivot=pivot)).values()
            return next(at_pixel(y, place).copy() for y, _ in outputs if y.shape[2:] == size)

        pivot, central = np.zeros(len(size)), None
        for axis, half in enumerate(halves):  # Each may have a stride of its own.
            if half.any():
                central = pixel(0 * half, centre) if central is None else central
                neighbour = centre.copy()
                neighbour[-1 - axis] -= 1
                gaps = [distance(pixel(-2 * s * half, neighbour), central) for s in OUTPUT_SPACINGS]
                pivot += half * OUTPUT_SPACINGS[np.argmin(gaps)]
        return pivot
