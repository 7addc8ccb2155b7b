"""Finding the first place inside a model where a symmetry of the grid is lost."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from ..._hosts.geometric import is_geometric, tensor_of
from ..._math.waves import transform_image
from ..watching import Nested, leaves, watching
from .actions import IDENTITY, Action
from .baseline import distance, norm, relative
from .inputs import Inputs, Size
from .measurement import Measurement
from .subject import Subject, as_array

KEPT_PER_SIDE = {2: 16, 3: 5}  # Of an image's rows or a volume's, on each side of its centre.


class Place(NamedTuple):
    """One tensor in a forward pass."""

    module: torch.nn.Module | None  # None for what the whole model returns.
    is_output: bool
    path: str
    visit: int  # A module may be called more than once.


class Sight(NamedTuple):
    place: Place
    maker: torch.nn.Module | None  # The module whose `forward` has just made or passed it.
    size: Size
    values: np.ndarray
    action: Action | None  # None for a plain tensor, whose type nothing says.


class Break(NamedTuple):
    before: Sight | None  # The last tensor that was still right.
    sight: Sight


class _Stop(BaseException):
    """Ends a forward pass early. It is no `Exception`, so that nothing on the way catches it."""


def first_break(
    measurement: Measurement, inputs: Inputs, tolerance: float, last: Place | None = None
) -> Break | None:
    """Compare the passes of turned inputs and of upright ones, up to the place `last`."""
    matrix, outputs = inputs.matrix, measurement.actions
    reference, turned = (
        _Recording(measurement.subject, last).of(replace(inputs, matrix=g), outputs)
        for g in (IDENTITY, matrix)
    )
    before, suspect = None, None
    for place, sight in reference.items():
        if place not in turned or (
            place.module is None and not outputs[place.path].includes(matrix)
        ):
            continue
        is_right = _error(sight, turned[place], matrix) <= tolerance
        if sight.action is not None or place == last:
            if not is_right:
                return suspect or Break(before, sight)
            suspect = None
        elif not is_right:
            # It may be in another layout, so it counts only if the next typed tensor is wrong.
            suspect = suspect or Break(before, sight)
        before = sight if is_right else before
    return None


def _error(reference: Sight, turned: Sight, matrix: np.ndarray) -> float:
    if reference.action is None:
        expected = transform_image(reference.values, matrix)
    elif reference.action.includes(matrix):
        expected = reference.action.on_images(matrix, reference.values)
    else:
        return float("inf")
    return relative(distance(turned.values, expected), norm(expected))


class _Recording:
    def __init__(self, subject: Subject, last: Place | None) -> None:
        self.subject, self.last = subject, last
        self.sights: dict[Place, Sight] = {}
        self.visits: Counter[tuple[torch.nn.Module, bool]] = Counter()
        self.running: list[torch.nn.Module] = []

    def of(self, inputs: Inputs, outputs: dict[str, Action]) -> dict[Place, Sight]:
        self.plain_axes = 2, 2 + len(inputs.size)  # Any other plain tensor is in another layout.
        with suppress(_Stop), watching(self.subject.model, self._enter, self._leave):
            for path, (y, _) in self.subject(inputs).items():
                place = Place(None, True, path, 0)
                self.sights[place] = Sight(place, None, y.shape[2:], y.copy(), outputs[path])
        return self.sights

    def _enter(self, module: torch.nn.Module, arguments: Nested) -> None:
        self._see(module, False, arguments)
        self.running.append(module)

    def _leave(self, module: torch.nn.Module, result: Nested) -> None:
        self._see(module, True, result)
        self.running.pop()

    def _see(self, module: torch.nn.Module, is_output: bool, nested: Nested) -> None:
        self.visits[module, is_output] += 1
        for path, leaf in leaves(nested).items():
            tensor = tensor_of(leaf)
            action = self.subject.action(leaf.type) if is_geometric(leaf) else None
            if (
                tensor is None
                or not tensor.numel()
                or not (action or tensor.dim() in self.plain_axes)
            ):
                continue
            values = as_array(_thinned(tensor)).astype(float)
            if action is None:  # Whatever the type, a symmetry keeps each pixel's length.
                values = np.linalg.norm(values, axis=1, keepdims=True)
            place = Place(module, is_output, path, self.visits[module, is_output])
            maker = self.running[-1] if self.running else None
            self.sights[place] = Sight(place, maker, tuple(tensor.shape[2:]), values, action)
            if place == self.last:
                raise _Stop


def _thinned(tensor: torch.Tensor) -> torch.Tensor:
    """Some rows and columns, placed symmetrically, so that they transform like the whole image."""
    for axis in range(2, tensor.dim()):
        end = tensor.shape[axis] - 1
        half = np.linspace(0, end // 2, KEPT_PER_SIDE[tensor.dim() - 2]).round().astype(int)
        kept = torch.tensor(np.union1d(half, end - half), device=tensor.device)
        tensor = tensor.index_select(axis, kept)
    return tensor
