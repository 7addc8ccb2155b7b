"""Saying why a model is not equivariant on the grid, and at which input sizes it would be."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from ..._math.waves import in_dimensions
from .breaks import Break, Place, first_break
from .inputs import Inputs, Size
from .measurement import Measurement
from .remedies import remedies
from .report import Diagnosis
from .subject import Subject

SEARCH_RADIUS = 64  # In pixels. It covers seven strides of 2 in a row. Volumes get a quarter.


def diagnose(measurement: Measurement, tolerance: float) -> Diagnosis | None:
    subject, inputs = measurement.subject, measurement.inputs
    on_grid = [(g, element.error) for g, element in measurement.errors if element.on_grid]
    symmetries = [g for g, _ in sorted(on_grid, key=lambda entry: entry[1] <= tolerance)]
    failing = sum(not error <= tolerance for _, error in on_grid)
    search = _Search(measurement, inputs.few(), symmetries, failing, tolerance)
    size = inputs.size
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
    elif size and math.prod(sight.size) != math.prod(size := before.size if before else size):
        unit = "voxels" if len(inputs.size) == 3 else "pixels"
        sizes = search.nearest_sizes(sight.place)
        if search.passed_first_place:
            message += f" {_stride(sight.maker)} is off centre on {_by(size)} {unit}. "
            message += (
                f"The nearest input sizes that work: {' and '.join(map(_by, sizes))}."
                if sizes
                else f"No input size within {search.radius} {unit} makes the whole model work."
            )
    # A norm over the last axis is given a permuted tensor, and the fault shows before it.
    message += remedies([sight.maker, sight.place.module if sight.action is None else None])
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
    return f"Its stride of {np.max(stride) if np.ptp(stride) == 0 else stride}"


def _by(size: Size) -> str:
    return "×".join(map(str, size))


@dataclass
class _Search:
    """Tries sizes on the model itself, so that it needs to know nothing of how that samples."""

    measurement: Measurement
    inputs: Inputs
    symmetries: list[np.ndarray]  # The grid's, beginning with those that fail.
    failing: int
    tolerance: float
    passed_first_place = False

    @property
    def radius(self) -> int:
        return SEARCH_RADIUS // (4 if len(self.inputs.size) == 3 else 1)

    def break_at(self, size: Size, matrix: np.ndarray, last: Place | None = None) -> Break | None:
        inputs = replace(self.inputs.resized(size), matrix=matrix)
        return first_break(self.measurement, inputs, self.tolerance, last)

    def nearest_sizes(self, first_place: Place) -> tuple[Size, ...]:
        """The nearest smaller size that works, and the nearest larger one."""
        self.weak_places = [first_place]
        sizes = []
        for direction in -1, 1:
            size = self.inputs.size
            for axes, symmetry in self._stages():
                given = {size[axis] for axis in axes}
                sides = {n: self._nearest_side(size, axes, symmetry, n, direction) for n in given}
                size = tuple(sides[n] if axis in axes else n for axis, n in enumerate(size))
                if not all(size):
                    break
            if all(size) and all(self._passes(size, g) for g in self.measurement.generators):
                sizes.append(size)
        return tuple(sizes)

    def _stages(self) -> list[tuple[list[int], int]]:
        """Axes of the input to mend together, each with the number of a symmetry that moves them.

        The axis about which a volume turns may have another stride, and need no mending at all.
        """
        axes = list(range(len(self.inputs.size)))
        diagonals = np.array([in_dimensions(3, g).diagonal()[::-1] for g in self.symmetries])
        for axis, signs in enumerate(diagonals.round().T if len(axes) == 3 else ()):
            if signs.all() and signs.max() == 1:
                about = [other for other in axes if other != axis], int(signs.argmax())
                return [about, ([axis], int(signs.argmin()))] if signs.min() < 0 else [about]
        return [(axes, 0)]

    def _nearest_side(
        self, size: Size, axes: list[int], symmetry: int, side: int, direction: int
    ) -> int:
        """0 if there is none. Most sizes fail where another did, so those places come first."""
        for other in range(side, max(side + direction * (self.radius + 1), 0), direction):
            tried = tuple(other if axis in axes else n for axis, n in enumerate(size))
            for last in (*self.weak_places, None):
                if not self._passes(tried, self.symmetries[symmetry], last):
                    break
                self.passed_first_place |= symmetry < self.failing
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
