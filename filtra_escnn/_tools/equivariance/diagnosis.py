"""Saying why a model is not equivariant on the grid, and at which input sizes it would be."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from ..._checks import pair
from .breaks import Break, Place, first_break
from .inputs import Inputs, Size
from .measurement import Measurement
from .report import Diagnosis
from .subject import Subject

SEARCH_RADIUS = 64  # In pixels. It covers seven strides of 2 in a row.


def diagnose(measurement: Measurement, tolerance: float) -> Diagnosis | None:
    subject, inputs = measurement.subject, measurement.inputs
    on_grid = [(g, element.error) for g, element in measurement.errors if element.on_grid]
    symmetries = [g for g, _ in sorted(on_grid, key=lambda entry: entry[1] <= tolerance)]
    search = _Search(measurement, inputs.few(), symmetries, tolerance)
    found = search.break_at(inputs.size, symmetries[0])
    if found is None:  # Only a few of the samples show the error.
        search.inputs = inputs
        found = search.break_at(inputs.size, symmetries[0])
    if found is None:
        return None
    before, sight = found
    message = f"Equivariance first breaks {_where(subject, found)}."
    sizes: tuple[Size, ...] = ()
    if not np.isfinite(sight.values).all():
        message += " Its values are not finite."
    elif sight.action is not None and not sight.action.includes(symmetries[0]):
        message += " It keeps only a subgroup; pass an out_type of that subgroup's gspace."
    elif np.any(getattr(sight.maker, "output_padding", 0)):
        message += " Its output_padding extends two sides only, at any size."
    elif sight.size != (size := inputs.size if before is None else before.size):
        sizes = search.nearest_sizes(sight.place)
        if search.passed_first_place:
            message += f" {_stride(sight.maker)} is off centre on {_by(size)} pixels. "
            message += (
                f"The nearest input sizes that work: {' and '.join(map(_by, sizes))}."
                if sizes
                else f"No input size within {SEARCH_RADIUS} pixels makes the whole model work."
            )
    name = "" if sight.maker is None else subject.names.get(sight.maker, "")
    return Diagnosis(name, search.passed_first_place, sizes, message)


def _where(subject: Subject, found: Break) -> str:
    def called(module: torch.nn.Module | None) -> str:
        if module is None or module is subject.model:
            return f"the {type(subject.model).__name__} itself"
        kind = type(module).__name__
        return (
            f"model.{subject.names[module]} ({kind})" if module in subject.names else f"one {kind}"
        )

    before, sight = found
    steps = []
    previous = before.place.module if before is not None and before.place.is_output else None
    if previous not in (None, sight.maker, subject.model):
        steps.append(f"after {called(previous)}")
    if not sight.place.is_output:
        steps.append(f"before {called(sight.place.module)}")
    return f"in {called(sight.maker)}{', ' if steps else ''}{' and '.join(steps)}"


def _stride(module: torch.nn.Module | None) -> str:
    stride = getattr(module, "stride", None)
    if not isinstance(stride, int | tuple):
        return "A stride or a pool there"
    rows, columns = pair(stride)
    return f"Its stride of {rows if rows == columns else (rows, columns)}"


def _by(size: Size) -> str:
    return f"{size[0]}×{size[1]}"


@dataclass
class _Search:
    """Tries sizes on the model itself, so that it needs to know nothing of how that samples."""

    measurement: Measurement
    inputs: Inputs
    symmetries: list[np.ndarray]  # The grid's, beginning with one that fails.
    tolerance: float
    passed_first_place = False

    def break_at(self, size: Size, matrix: np.ndarray, last: Place | None = None) -> Break | None:
        inputs = replace(self.inputs.resized(size), matrix=matrix)
        return first_break(self.measurement, inputs, self.tolerance, last)

    def nearest_sizes(self, first_place: Place) -> tuple[Size, ...]:
        """The nearest smaller size that works, and the nearest larger one."""
        self.weak_places = [first_place]
        height, width = self.inputs.size
        sizes = []
        for direction in -1, 1:
            sides = {side: self._nearest_side(side, direction) for side in {height, width}}
            size = sides[height], sides[width]
            if all(size) and all(self._passes(size, matrix) for matrix in self.symmetries):
                sizes.append(size)
        return tuple(sizes)

    def _nearest_side(self, side: int, direction: int) -> int:
        """0 if there is none. Most sizes fail where another did, so those places come first."""
        matrix = self.symmetries[0]
        for other in range(side, max(side + direction * (SEARCH_RADIUS + 1), 0), direction):
            for last in (*self.weak_places, None):
                if not self._passes((other, other), matrix, last):
                    break
                self.passed_first_place = True
            else:
                return other
        return 0

    def _passes(self, size: Size, matrix: np.ndarray, last: Place | None = None) -> bool:
        try:
            found = self.break_at(size, matrix, last)
        except Exception:  # The model does not take this size.
            return False
        if found is not None and found.sight.place not in self.weak_places:
            self.weak_places.append(found.sight.place)
        return found is None
