"""Measuring how far a layer or a model is from equivariant."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from .._checks import pair, whole_number
from .._hosts.host import host_of
from .._math.group import PlanarGroup
from .._math.waves import PlaneWaves, pixel_positions, transform_image
from .calling import Caller
from .copying import copy_model

CONTINUOUS_GROUP_ROTATIONS = 8
OUTPUT_SPACINGS = 1, 2, 3, 4, 8, 16, 32, 1 / 2, 1 / 4


class ElementError(NamedTuple):
    angle: float  # In degrees, anticlockwise, after the mirror.
    mirrored: bool
    on_grid: bool
    error: float

    @property
    def name(self) -> str:
        return f"{'the mirror and ' if self.mirrored else ''}a rotation by {self.angle:g}°"


@dataclass(frozen=True)
class EquivarianceReport:
    """The relative error ‖f(g·x) − g·f(x)‖ / ‖f(x)‖ for each element g but the identity."""

    elements: tuple[ElementError, ...]

    @property
    def on_grid(self) -> float:
        """The largest error under quarter turns and the grid's mirrors; 0 if there are none."""
        return float(np.max([e.error for e in self.elements if e.on_grid], initial=0.0))

    @property
    def off_grid(self) -> float:
        """The largest error under the other elements; 0 if there are none."""
        return float(np.max([e.error for e in self.elements if not e.on_grid], initial=0.0))

    def require(self, on_grid: float, off_grid: float) -> None:
        for element in sorted(self.elements, key=lambda e: (not e.on_grid, -e.error)):
            limit = on_grid if element.on_grid else off_grid
            if not element.error <= limit:
                raise AssertionError(
                    f"not equivariant: the relative error under {element.name} is "
                    f"{element.error:.3g}, above {limit:g}"
                )

    def __str__(self) -> str:
        return f"equivariance error: {self.on_grid:.2g} on the grid, {self.off_grid:.2g} off it"


def assert_equivariant(
    module: Callable,
    in_type: Any = None,
    out_type: Any = None,
    *,
    on_grid: float = 1e-4,
    off_grid: float = 0.25,
    **options: Any,
) -> None:
    """Raise `AssertionError` if an error is above its limit. See `equivariance_error`."""
    equivariance_error(module, in_type, out_type, **options).require(on_grid, off_grid)


def equivariance_error(
    module: Callable,
    in_type: Any = None,
    out_type: Any = None,
    *,
    size: int | tuple[int, int] = 33,
    sigma: float = 1.0,
    samples: int = 32,
    seed: int = 0,
) -> EquivarianceReport:
    """Measure a layer or a model on plane waves, so that an exact one scores zero.

    On the grid, whole outputs are compared. Off it, the central pixel is. A module is measured on
    a copy in eval mode, on its own device and in its own dtype.

    Args:
        module: it takes a `GeometricTensor` or a plain tensor [batch, channels, height, width].
        in_type: the input's field type, if `module.in_type` does not give it.
        out_type: the output's, if it is a plain tensor and `module.out_type` does not give it.
            "invariant" stands for outputs that should not change, such as logits.
        size: the input's height and width. Use the real one: strides are sensitive to it.
        sigma: the blur of the test images, in pixels.
        samples: the number of test images.
    """
    height, width = (whole_number("size", side, 1) for side in pair(size))
    if not sigma > 0:
        raise ValueError(f"sigma={sigma!r} is not positive; use a blur in pixels, such as 1.0")
    in_type = getattr(module, "in_type", None) if in_type is None else in_type
    in_action = _Action("in_type", in_type)
    waves = PlaneWaves(whole_number("samples", samples, 1), in_type.size, sigma, seed)
    run = _Runner(module, in_type)
    pixels = pixel_positions(height, width)
    reference = run(waves.sample(pixels))
    out_type = run.out_type if out_type is None else out_type
    out_action = None if out_type == "invariant" else _Action("out_type", out_type)
    if out_action is not None and out_type.size != reference.shape[1]:
        raise ValueError(
            f"out_type has {out_type.size} channels and the output {reference.shape[1]}; "
            "pass the output's field type, or out_type='invariant'"
        )

    # After a restriction, only the output's group is left.
    group = (out_action or in_action).group
    centre = _Centre(run, waves, pixels, reference) if len(group.cosets) > 1 else None
    elements = []
    for g, matrix in list(enumerate(group.matrices))[1:]:
        if centre is None or g in group.on_grid:
            grid = pixels if np.round(matrix[0, 0]) else pixel_positions(width, height)
            actual = run(in_action(matrix, waves.sample(grid @ np.round(matrix))))
            expected = transform_image(reference, matrix)
        else:
            actual = centre.pick(run(in_action(matrix, centre.image(matrix))))
            expected = centre.reference
        expected = expected if out_action is None else out_action(matrix, expected)
        angle, mirrored = round(float(np.degrees(group.angles[g])), 9), bool(group.mirrored[g])
        elements.append(ElementError(angle, mirrored, g in group.on_grid, _gap(actual, expected)))
    return EquivarianceReport(tuple(elements))


def _gap(actual: np.ndarray, expected: np.ndarray) -> float:
    if actual.shape != expected.shape:
        return float("inf")
    difference = np.linalg.norm(actual - expected)
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(difference / np.linalg.norm(expected)) if difference != 0 else 0.0


class _Action:
    """A field type's matrices, applied to the channels of a batch."""

    def __init__(self, argument: str, field_type: Any) -> None:
        host = host_of(field_type)
        if host is None or not isinstance(field_type, host.nn.FieldType):
            invariant = ", or 'invariant'" if argument == "out_type" else ""
            raise TypeError(
                f"{argument}={field_type!r} is not a field type, and the module names none; "
                f"pass a FieldType{invariant}"
            )
        if host.is_continuous(field_type):
            has_mirror = not field_type.fibergroup.abelian
            steps = CONTINUOUS_GROUP_ROTATIONS
            field_type = field_type.restrict((0.0, steps) if has_mirror else steps)
        self.group: PlanarGroup = host.planar_group(field_type.gspace)
        fields = host.fields(field_type)
        matrices = {id(field): field for field in fields}
        matrices = {key: self.group.represent(field) for key, field in matrices.items()}
        self.fields = [matrices[id(field)] for field in fields]

    def __call__(self, matrix: np.ndarray, batch: np.ndarray) -> np.ndarray:
        g = self.group.find(matrix)
        if g is None:
            raise ValueError("out_type's group is not a subgroup of in_type's; check both gspaces")
        ends = np.cumsum([field.shape[1] for field in self.fields])
        pieces = np.split(batch.reshape(*batch.shape[:2], -1), ends[:-1], axis=1)
        turned = [field[g] @ piece for field, piece in zip(self.fields, pieces, strict=True)]
        return np.concatenate(turned, axis=1).reshape(batch.shape)


class _Runner:
    """The module as a function of float64 arrays, to [batch, channels, height, width]."""

    def __init__(self, module: Callable, in_type: Any) -> None:
        self.like = torch.empty(0)
        if isinstance(module, torch.nn.Module):
            module = copy_model(module).eval()
            self.like = next((p for p in module.parameters() if p.is_floating_point()), self.like)
        self.call = Caller(module, in_type)
        host = host_of(module)
        self.is_one_layer = host is not None and isinstance(module, host.convolutions)
        self.out_type = getattr(module, "out_type", None)

    @torch.no_grad()
    def __call__(self, batch: np.ndarray) -> np.ndarray:
        output = self.call(torch.from_numpy(batch).to(self.like))
        if host_of(output) is not None:
            self.out_type, output = output.type, output.tensor
        if not isinstance(output, torch.Tensor) or output.dim() not in (2, 4):
            found = tuple(output.shape) if isinstance(output, torch.Tensor) else type(output)
            raise TypeError(
                f"module returned {found}; wrap it to return one tensor, of shape "
                "[batch, channels] or [batch, channels, height, width]"
            )
        array = output.to("cpu", torch.float64).numpy()
        return array if array.ndim == 4 else array[:, :, None, None]


class _Centre:
    """The comparison off the grid: one output pixel, and inputs that turn about its place."""

    def __init__(
        self, run: _Runner, waves: PlaneWaves, pixels: np.ndarray, output: np.ndarray
    ) -> None:
        self.waves, self.points = waves, pixels
        self.row, self.column = output.shape[2] // 2, output.shape[3] // 2
        self.window: np.ndarray | float = 1.0
        if output.shape[2:] == (1, 1) and not run.is_one_layer:
            # The model may pool over the image, whose corners change when the waves turn.
            radius = np.linalg.norm(pixels, axis=2) / (min(pixels.shape[:2]) / 2)
            self.window = np.cos(np.pi / 2 * np.minimum(radius, 1)) ** 2
        # An even output has no pixel at the centre, but one half a step from it.
        halves = np.array([1 - output.shape[3] % 2, output.shape[2] % 2 - 1]) / 2
        if halves.any():
            row, column = self.row - int(halves[1] != 0), self.column - int(halves[0] != 0)

            def mismatch(spacing: float) -> float:
                shifted = run(waves.sample(pixels + 2 * spacing * halves))
                return _gap(shifted[:, :, row, column], self.pick(output))

            self.points = pixels - min(OUTPUT_SPACINGS, key=mismatch) * halves
        self.reference = self.pick(run(self.image(np.eye(2))))

    def image(self, matrix: np.ndarray) -> np.ndarray:
        return self.waves.sample(self.points @ matrix) * self.window

    def pick(self, output: np.ndarray) -> np.ndarray:
        return output[:, :, self.row, self.column]
