"""The error that one module makes by itself when its input is truly turned."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from ..._hosts.geometric import is_geometric
from ..._math.waves import axis_directions, in_dimensions, pixel_positions
from ..calling import wrapped
from .actions import IDENTITY, Action, Move
from .baseline import distance, relative
from .inputs import InputKind, Inputs
from .sights import Sight
from .steerable import is_transposed, span, stride_and_padding
from .subject import Subject, as_array, as_tensor

WRONG = 0.5  # A steerable filter's error is far below this, and an ordinary one's far above.
PATCH = {2: 15, 3: 9}  # The side of the central features that are turned.
HIGHEST_FREQUENCY = 0.9 * np.pi  # The grid can carry this at every angle.
WINDOW = 0.8  # The σ of the mean about the output's centre, in its pixels. Aliases show in it.
WINDOW_SIDE = 7
MOST_PIXELS = 1 << 17  # Of a probe. Only a very long stride needs more.


class ModuleCall(NamedTuple):
    """A module's one input and its one output."""

    subject: Subject
    module: torch.nn.Module
    x: Sight
    y: Sight

    @property
    def strides(self) -> list[int]:
        return [max(1, round(n / m)) for n, m in zip(self.x.size, self.y.size, strict=True)]

    def action(self, sight: Sight) -> Action | None:
        return None if sight.field_type is None else self.subject.action(sight.field_type)

    @torch.no_grad()
    def on(self, values: np.ndarray) -> np.ndarray:
        y = self.module(wrapped(as_tensor(values.copy(), self.subject.like), self.x.field_type))
        return as_array(y.tensor if is_geometric(y) else y)


def innermost_calls(subject: Subject, sights: Iterable[Sight]) -> list[ModuleCall]:
    """Those of the modules within which there is none of these sights but their own."""
    calls, given = list[ModuleCall](), None
    for sight in sights:
        module, is_output = sight.place[:2]
        if given and module is not None and is_output and module is given.place.module:
            calls.append(ModuleCall(subject, module, given, sight))
        is_further = given and not is_output and module is given.place.module
        given = None if is_output else given if is_further else sight
    return calls


def centre_error(
    action: Action | None,
    matrix: np.ndarray,
    upright: np.ndarray,
    turned: np.ndarray,
    sigma: float = WINDOW,
) -> float:
    """Of the means about two batches' centres, over the spread of the upright ones."""
    window = np.array(1.0)
    if sides := upright.shape[2:]:
        window = np.exp(-np.square(pixel_positions(*sides) / sigma).sum(-1) / 2)
    upright, turned = (np.tensordot(y, window, window.ndim) for y in (upright, turned))
    gap = distance(turned, action.on_channels(matrix, upright) if action else upright)
    return relative(gap, distance(upright, upright * 0 + upright.mean(0)))


def layer_error(call: ModuleCall, matrix: np.ndarray) -> float:
    """Of a steerable layer's filter, on plane waves. It is 0 if its group lacks the element."""
    layer, action, size = call.module, call.action(call.x), call.x.size
    if action is None or call.x.field_type is None or not action.includes(matrix):
        return 0.0
    stride, padding = stride_and_padding(layer, len(size))
    if is_transposed(layer):  # A wide mean hides the pattern of its stride.
        sides, sigma = np.full(len(size), WINDOW_SIDE + span(layer) // 2 * 2), 0.7 * stride.max()
    else:  # One window lies at the centre, and the mean is that pixel.
        sides, sigma = span(layer) + -2 * padding % (2 * stride), 0.1
    kind = InputKind(call.x.field_type, action, tuple(sides.tolist()))
    blur = float(np.max(getattr(layer, "dilation", 1)))
    inputs = Inputs((kind,), 16, blur, 0, pivot=np.zeros(len(size)))
    batches = (next(inputs.moved(Move(g, g)).batches(np.float32)) for g in (IDENTITY, matrix))
    try:
        upright, turned = map(call.on, batches)
    except Exception:  # A subclass may want more arguments. The exact test then does not apply.
        return math.nan
    if np.allclose(upright, upright[0], rtol=1e-5, atol=0):  # Its weights start at zero.
        return 0.0
    return centre_error(call.action(call.y), matrix, upright, turned, sigma)


def inner_error(call: ModuleCall, matrix: np.ndarray) -> float:
    """Far from any border, on the model's own features, which are turned as a sum of cosines."""
    size, action, sides = call.x.size, call.action(call.x), []
    for side, stride in zip(size, call.strides, strict=True):  # As centred as the real size is.
        least = WINDOW_SIDE * stride + span(call.module)
        sides.append(least + (side - least) % (2 * stride))
    if math.prod(sides) > MOST_PIXELS:
        return math.nan
    patch = _middle(call.x.values, [min(n, PATCH[len(size)] - 1 + n % 2) for n in size])

    def output(g: np.ndarray) -> np.ndarray:
        x = _continued(patch, pixel_positions(*sides) @ in_dimensions(len(size), g))
        # A plain tensor's channels stay. A module that suits it treats each of them on its own.
        return call.on(action.on_channels(g, x) if action else x)

    return centre_error(call.action(call.y), matrix, output(IDENTITY), output(matrix))


def border_error(call: ModuleCall) -> float:
    """How much the output changes if the features go on beyond the border, as they are there."""
    margins = [[stride * -(-span(call.module) // stride)] * 2 for stride in call.strides]
    wide, y = call.on(np.pad(call.x.values, [[0, 0], [0, 0], *margins], "edge")), call.y.values
    means = y * 0 + y.mean((0, *range(2, y.ndim)), keepdims=True)
    return relative(distance(y, _middle(wide, y.shape[2:])), distance(y, means))


def _middle(batch: np.ndarray, sides: Sequence[int]) -> np.ndarray:
    for axis, side in enumerate(sides, 2):
        batch = batch.take(np.arange(side) + (batch.shape[axis] - side) // 2, axis)
    return batch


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
