"""What a measurement of equivariance returns."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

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


class Diagnosis(NamedTuple):
    module: str  # Where equivariance first breaks, as `named_modules` calls it.
    off_centre: bool  # Whether a stride or a pool is the cause.
    sizes: tuple[tuple[int, ...], ...]  # The sides of the nearest inputs that work.
    message: str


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
        diagnosis: for an error on the grid, it has the name of the first `module` that breaks
            equivariance, whether that is `off_centre`, the nearest input `sizes` that work, as
            (height, width) or (depth, height, width), and a `message` that says all this. For an
            error above 0.1 off the grid alone, it has the worst `module`, and the `message` gives
            the causes and their cures. Otherwise it is None.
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

    @property
    def on_grid(self) -> float:
        """The largest error under quarter turns and the grid's mirrors; 0 if there are none."""
        return float(np.max([e.error for e in self.elements if e.on_grid], initial=0.0))

    @property
    def off_grid(self) -> float:
        """The largest error under the other elements; 0 if there are none."""
        return float(np.max([e.error for e in self.elements if not e.on_grid], initial=0.0))

    def require(self, on_grid: float, off_grid: float) -> None:
        """Raise `AssertionError` if an error is above its limit, or if nothing is proved."""
        if self.is_constant:
            raise AssertionError(f"the output {PROVES_NOTHING}")
        for element in sorted(self.elements, key=lambda e: (not e.on_grid, -e.error)):
            limit = on_grid if element.on_grid else off_grid
            if not element.error <= limit:
                raise AssertionError(
                    f"not equivariant: the relative error under {element.name} is "
                    f"{element.error:.3g}, above {limit:g}{self._explanation}"
                )

    def __str__(self) -> str:
        errors = f"{self.on_grid:.2g} on the grid, {self.off_grid:.2g} off it"
        return f"equivariance error: {errors}{self._explanation}"

    @property
    def _explanation(self) -> str:
        if self.is_constant:
            return f"\nThe output {PROVES_NOTHING}"
        return "" if self.diagnosis is None else f"\n{self.diagnosis.message}"
