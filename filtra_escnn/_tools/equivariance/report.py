"""What a measurement of equivariance returns."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from ..._checks import by

FoundSizes = tuple[tuple[int, ...], ...]
NEAR, FAR = 2, 64  # How far sizes are searched for a message, and on request. Both are in pixels.
OFF_GRID = 0.25  # The usual limit of a truly turned input's error, where no exact test applies.
NO_EXACT_TEST = (
    "The exact test off the grid does not apply: the model's steerable layers are hidden, or one "
    "is your own or turns badly. Only the error of a turned input can show a fault there."
)
PROVES_NOTHING = (
    "hardly depends on the input, beyond its rounding, so it proves nothing. Look for a layer that "
    "starts at zero, or for features that vanish or saturate, or measure after some training."
)


class _ElementError(NamedTuple):
    angle: float  # In degrees, anticlockwise, after the mirror.
    mirrored: bool
    on_grid: bool
    error: float


class ElementError(_ElementError):
    """Its `name` is no part of the tuple, which programs unpack."""

    name: str


def element_error(
    group: np.ndarray, matrix: np.ndarray, element: object, on_grid: bool, error: float
) -> ElementError:
    """Describes one of a group's matrices. In space, the mirror is the inversion x → −x."""
    mirrored = bool(np.linalg.det(matrix) < 0)
    if len(matrix) == 2:
        turn = matrix @ group[np.linalg.det(group) < 0][0] if mirrored else matrix
        angle = round(math.degrees(math.atan2(turn[1, 0], turn[0, 0])), 9) % 360
        name = f"{'the mirror and ' * mirrored}a rotation by {angle:g}°"
    elif len(matrix) == 3:
        vector = Rotation.from_matrix(-matrix if mirrored else matrix).as_rotvec(degrees=True)
        angle, name = round(float(np.linalg.norm(vector)), 9), "the inversion"
        if angle:
            axis = ", ".join(f"{x:g}" for x in (vector / np.abs(vector).max()).round(2) + 0.0)
            name = f"{'the inversion and ' * mirrored}a rotation by {angle:g}° about ({axis})"
    else:
        angle, mirrored, name = math.nan, False, f"the element {' '.join(str(element).split())}"
    described = ElementError(angle, mirrored, on_grid, error)
    described.name = name
    return described


class Break(NamedTuple):
    """One place where equivariance is lost."""

    module: str  # As `named_modules` calls it.
    kind: str
    message: str


@dataclass(frozen=True)
class Diagnosis:
    module: str
    off_centre: bool
    _findings: str
    # The nearest sizes that work within a radius. It is None if no size can mend the model.
    _search: Callable[[int], FoundSizes] | None = field(default=None, compare=False, repr=False)

    @cached_property
    def sizes(self) -> FoundSizes:
        return self._search(FAR) if self._search else ()

    @cached_property
    def message(self) -> str:
        if self._search is None:
            return self._findings
        if sizes := self._search(NEAR):
            return f"{self._findings}\nInput sizes that work: {' and '.join(map(by, sizes))}."
        return f"{self._findings}\nThe report's diagnosis.sizes searches for input sizes that work."

    def __getstate__(self) -> dict[str, object]:
        """The search holds the model."""
        return vars(self) | {"sizes": self.sizes, "message": self.message, "_search": None}


class Culprit(NamedTuple):
    """A module with an error of its own off the grid."""

    module: str
    kind: str  # The name of its class.
    cause: str
    error: float
    cure: str


@dataclass(frozen=True)
class EquivarianceReport:
    """For each element g but 1, ‖f(g·x) − g·f(x)‖ over the part of f(x) that depends on x.

    Attributes:
        elements: an `(angle, mirrored, on_grid, error)` for each element, in degrees. Each also
            has a `name`, which in three dimensions gives the axis.
        breaks: a `(module, kind, message)` for each place where equivariance is lost, in order,
            but with those first that no input size cures. The kind is "channels", "pixels",
            "channels and pixels", "off centre", "filter", "subgroup", "not finite" or "unknown".
        exact_off_grid: the error in the exact test of the elements off the grid. It is None if
            that test does not apply, and 0 if there are no such elements.
        diagnosis: if there are breaks, it has the first one's `module`, whether all are
            `off_centre`, and a `message` about them all. Its `sizes` are the nearest input sizes
            that mend the whole model, which it searches for when you ask. With no break and an
            error above 0.1 off the grid, it has the worst `module`, and the `message` gives the
            causes and their cures. Otherwise it is None.
        is_constant: whether no output depends on the input. Every error is then NaN.
        culprits: in that second case, a `(module, kind, cause, error, cure)` for each module with
            an error of its own, the largest first. The cause is "border", "stride", "square pool",
            "fine detail" or "filter".

    >>> import filtra_escnn
    >>> from escnn import gspaces, nn
    >>> space = gspaces.rot2dOnR2(4)
    >>> pool = nn.PointwiseAvgPool(space.type(space.regular_repr), 2)
    >>> report = filtra_escnn.equivariance_error(pool, size=9)
    >>> [element.angle for element in report.elements]
    [90.0, 180.0, 270.0]
    >>> report.diagnosis.off_centre, report.diagnosis.sizes
    (True, ((8, 8), (10, 10)))
    """

    elements: tuple[ElementError, ...]
    diagnosis: Diagnosis | None = None
    is_constant: bool = False
    culprits: tuple[Culprit, ...] = ()
    breaks: tuple[Break, ...] = ()
    exact_off_grid: float | None = 0.0
    _fails_off_grid: bool = field(default=False, repr=False)

    @property
    def on_grid(self) -> float:
        """The largest error under quarter turns and the grid's mirrors; 0 if there are none."""
        return float(np.max([e.error for e in self.elements if e.on_grid], initial=0.0))

    @property
    def off_grid(self) -> float:
        """The largest error under the other elements; 0 if there are none."""
        return float(np.max([e.error for e in self.elements if not e.on_grid], initial=0.0))

    def require(self, on_grid: float, off_grid: float | None = None) -> None:
        """Raise `AssertionError` if an error is above its limit, or if nothing is proved."""
        if self.is_constant:
            raise AssertionError(f"the output {PROVES_NOTHING}")
        for element in sorted(self.elements, key=lambda e: (not e.on_grid, -e.error)):
            limit = on_grid if element.on_grid else self._limit(off_grid)
            if not element.error <= limit:
                raise AssertionError(
                    f"not equivariant: the relative error under {element.name} is "
                    f"{element.error:.3g}, above {limit:g}{self._explanation}"
                )
        if self._fails_off_grid and off_grid != math.inf:
            raise AssertionError(f"not equivariant off the grid{self._explanation}")

    def __str__(self) -> str:
        errors = f"{self.on_grid:.2g} on the grid, {self.off_grid:.2g} off it"
        if self.exact_off_grid:
            errors += f", and {self.exact_off_grid:.2g} in the exact test off it"
        return f"equivariance error: {errors}{self._explanation}"

    def _limit(self, off_grid: float | None) -> float:
        usual = OFF_GRID if self.exact_off_grid is None else math.inf
        return usual if off_grid is None else off_grid

    @property
    def _explanation(self) -> str:
        if self.is_constant:
            return f"\nThe output {PROVES_NOTHING}"
        lines = [self.diagnosis.message] if self.diagnosis else []
        return "".join(f"\n{x}" for x in lines + [NO_EXACT_TEST] * (self.exact_off_grid is None))
