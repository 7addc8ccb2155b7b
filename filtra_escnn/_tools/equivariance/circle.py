"""How a trained model's output moves while the user's own images turn through the whole circle."""

import math
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
import torch.nn.functional as F
from scipy.linalg import fractional_matrix_power
from torch import Tensor

from ..._checks import whole_number
from ..._hosts.geometric import is_geometric, tensor_of
from ..._hosts.protocols import FieldType, GeometricTensor
from ..._math.planar import rotation
from ..._math.waves import in_dimensions, pixel_positions
from ..calling import at_any_size
from ..precision import full_precision
from ..watching import Model
from .actions import Action
from .baseline import STEP, relative
from .field_types import INVARIANT, OutTypes, checked_action, first_layers_inputs, output_actions
from .inputs import InputKind, Inputs
from .subject import Subject

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class AngleReport:
    """What `error_by_angle` returns. Each tuple has an entry for each angle.

    Attributes:
        angles: in degrees, anticlockwise, from 0.
        errors: ‖f(g·x) − g·f(x)‖ over the spread of f(x) among the images. With several outputs,
            it is the largest of theirs. It is NaN if no output depends on the image.
        accuracies: in per cent, or None if there were no labels.
        floor: the error of images that are turned by 45° and back. Interpolation and the lost
            corners cause that one, so even a perfect model has errors of about this size.

    >>> import filtra_escnn
    >>> print(filtra_escnn.AngleReport((0, 120, 240), (0, 0.5, 0.25), (90, 60, 75), 0.1))
    error over the circle: 0.25 in the mean, and 0.5 at 120°; interpolation alone gives 0.1
    accuracy: 90.0% upright, 75.0% in the mean, and 60.0% at 120°
    """

    angles: tuple[float, ...]
    errors: tuple[float, ...]
    accuracies: tuple[float, ...] | None
    floor: float

    def __str__(self) -> str:
        worst = int(np.argmax(self.errors))
        text = (
            f"error over the circle: {np.mean(self.errors):.2g} in the mean, and "
            f"{self.errors[worst]:.2g} at {self.angles[worst]:g}°; interpolation alone gives "
            f"{self.floor:.2g}"
        )
        if self.accuracies is None:
            return text
        scores, worst = self.accuracies, int(np.argmin(self.accuracies))
        return (
            f"{text}\naccuracy: {scores[0]:.1f}% upright, {np.mean(scores):.1f}% in the mean, and "
            f"{scores[worst]:.1f}% at {self.angles[worst]:g}°"
        )

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """Return a matplotlib figure of these against the angle, and save it if there is a path."""
        from matplotlib.figure import Figure

        curves = {"error": self.errors, "accuracy, %": self.accuracies}
        shown = {name: values for name, values in curves.items() if values is not None}
        figure = Figure(figsize=(6.5, 1 + 2 * len(shown)), layout="constrained")
        panels = figure.subplots(len(shown), sharex=True, squeeze=False)[:, 0]
        for axes, (name, values) in zip(panels, shown.items(), strict=True):
            axes.plot([*self.angles, 360], [*values, values[0]], ".-")
            axes.set(ylabel=name, xticks=range(0, 361, 45))
        panels[0].axhline(self.floor, color="gray", linestyle=":", label="interpolation alone")
        figure.legend(frameon=False, loc="outside upper right")
        panels[-1].set_xlabel("angle, °")
        if path is not None:
            figure.savefig(path)
        return figure


@at_any_size()
@full_precision()
def error_by_angle(
    module: Model,
    images: Tensor | GeometricTensor,
    labels: Tensor | None = None,
    *,
    in_type: FieldType | None = None,
    out_type: OutTypes = None,
    steps: int = 64,
    batch_size: int = 64,
) -> AngleReport:
    """Turn your own images through the whole circle, and report how a model's output moves.

    The angles need not be in the model's group. A module is measured on a copy in eval mode. What
    comes into the corners is the median of the image's rim, or zero unless the fields are scalars.
    An output with sides is compared on its inscribed disk. Volumes turn about the z axis.

    Args:
        module: a model or a function of one input, as for `equivariance_error`.
        images: two or more, as the model takes them: [count, channels, *sides].
        labels: each image's class, [count], for a model whose one output is [count, classes].
        in_type: as for `equivariance_error`.
        out_type: as for `equivariance_error`. With labels, it is "invariant".
        steps: the number of angles, which are evenly spaced.
        batch_size: the most images that the model gets at a time.

    Returns:
        The error at each angle, and with labels the accuracy. Print it, or call its `plot`.

    >>> import filtra_escnn, torch
    >>> from escnn import gspaces, nn
    >>> space = gspaces.rot2dOnR2(8)
    >>> conv = nn.R2Conv(space.type(space.trivial_repr), space.type(space.regular_repr), 5)
    >>> report = filtra_escnn.error_by_angle(conv, torch.randn(4, 1, 17, 17), steps=8)
    >>> report.angles[2], report.errors[2] < 1e-4
    (90.0, True)
    """
    x = _checked(images, labels)
    steps, batch_size = whole_number("steps", steps, 2), whole_number("batch_size", batch_size, 1)
    subject = Subject(module)

    def inputs_of(field_type: FieldType) -> Inputs:
        action = checked_action(subject, "in_type", field_type)
        if x.shape[1] != field_type.size or x.dim() != 2 + field_type.gspace.dimensionality:
            raise ValueError(
                f"images has the shape {tuple(x.shape)}; use [count, {field_type.size}] and "
                f"{field_type.gspace.dimensionality} sides"
            )
        return Inputs((InputKind(field_type, action, tuple(x.shape[2:])),), 2, 1.0, 0)

    if in_type is None:
        in_type = images.type if is_geometric(images) else getattr(module, "in_type", None)
    inputs = first_layers_inputs(subject, inputs_of) if in_type is None else inputs_of(in_type)
    out_type = INVARIANT if labels is not None and out_type is None else out_type
    outputs, (field_type, action, _) = subject(inputs), inputs.each[0]
    actions = output_actions(subject, inputs, outputs, out_type)
    if labels is not None and [y.ndim for y, _ in outputs.values()] != [2]:
        raise ValueError("labels need a model with one output, [count, classes]; leave them out")

    def run(batch: Tensor) -> dict[str, Tensor]:
        given = batch.to(subject.like.dtype).to(subject.like.device, copy=True)
        found = subject.on((field_type,), [given]).items()
        for path, (y, _) in found:
            if len(y) != len(batch):
                raise ValueError(
                    f"output{path} has {len(y)} rows for a batch of {len(batch)}; return one for "
                    "each image, or use a larger batch_size if the model calls squeeze()"
                )
        return {path: torch.from_numpy(y.astype(float)) for path, (y, _) in found}

    angles = [360 * step / steps for step in range(steps)]
    try:
        swaps_sides = bool(run(x[:2].transpose(-2, -1).contiguous()))
    except (RuntimeError, ValueError, AssertionError):  # The model takes one shape only.
        swaps_sides = False
    turner = _Turner(action, swaps_sides)
    turners = {path: _Turner(each, swaps_sides) for path, each in actions.items()}
    sums, hits = {path: _Sums(steps + 1) for path in outputs}, np.zeros(steps)
    # Even batches, since a last one of a single image would trip up a model's `squeeze`.
    for rows in torch.arange(len(x)).tensor_split(math.ceil(len(x) / batch_size)):
        batch = x[rows].detach().cpu().double()
        upright = run(batch)
        for path, y in run(turner.turned(turner.turned(batch, 45), -45)).items():
            sums[path].add_output(upright[path])
            sums[path].add_gap(steps, y - upright[path])
        for step, angle in enumerate(angles):
            for path, y in (run(turner.turned(batch, angle)) if step else upright).items():
                sums[path].add_gap(step, y - turners[path].turned(upright[path], angle))
                if labels is not None:
                    hits[step] += int((y.argmax(1) == labels[rows].cpu()).sum())
    worst = np.max([each.errors() for each in sums.values()], axis=0)
    if all(each.is_constant for each in sums.values()):
        worst[:] = math.nan
    *errors, floor = worst.tolist()
    accuracies = None if labels is None else tuple((100 * hits / len(x)).tolist())
    return AngleReport(tuple(angles), tuple(errors), accuracies, floor)


def _checked(images: Tensor | GeometricTensor, labels: Tensor | None) -> Tensor:
    x = tensor_of(images)
    if x is None or not x.is_floating_point():
        kind = type(images).__name__ if x is None else f"tensor of {x.dtype}"
        raise TypeError(f"images is a {kind}; use a floating-point tensor, as the model takes it")
    if x.dim() not in (4, 5) or len(x) < 2:
        raise ValueError(
            f"images has the shape {tuple(x.shape)}; use [count, channels, *sides], with two or "
            "three sides and a count of 2 or more"
        )
    if labels is not None and not (isinstance(labels, Tensor) and labels.shape == (len(x),)):
        found = tuple(labels.shape) if isinstance(labels, Tensor) else type(labels).__name__
        raise ValueError(f"labels is {found}; use a tensor of {len(x)} class numbers")
    return x


class _Sums:
    """Squared gaps, and the spread of an output, batch by batch."""

    def __init__(self, gaps: int) -> None:
        self._gaps, self._count, self._squares = np.zeros(gaps), 0, 0.0
        self._total = torch.zeros((), dtype=torch.float64)

    def add_output(self, y: Tensor) -> None:
        y = _on_the_disk(y)
        self._count, self._total = self._count + len(y), self._total + y.sum(0)
        self._squares += float(y.square().sum())

    def add_gap(self, place: int, gap: Tensor) -> None:
        self._gaps[place] += float(_on_the_disk(gap).square().sum())

    @property
    def _spread(self) -> float:
        return max(0.0, self._squares - float(self._total.square().sum()) / self._count)

    @property
    def is_constant(self) -> bool:
        return self._spread <= STEP**2 * self._squares

    def errors(self) -> list[float]:
        return [math.sqrt(relative(gap, self._spread)) for gap in self._gaps.tolist()]


def _on_the_disk(y: Tensor) -> Tensor:
    if y.dim() < 4:
        return y
    radii = np.linalg.norm(pixel_positions(*y.shape[-2:]), axis=-1)
    return y[..., torch.from_numpy(radii <= max(min(y.shape[-2:]) - 1, 1.5) / 2)]


class _Turner:
    """Turns fields by any angle. Between a finite group's, each irrep keeps its frequency."""

    def __init__(self, action: Action, swaps_sides: bool) -> None:
        self._swaps_sides = swaps_sides
        self._group, self._fields = action
        self._are_scalars = action.is_scalar

    def turned(self, batch: Tensor, degrees: float) -> Tensor:
        if not degrees:
            return batch
        angle = math.radians(degrees)
        if not self._are_scalars:
            parts = batch.split([field.size for field in self._fields], 1)
            pairs = zip(self._mixings(angle), parts, strict=True)
            batch = torch.cat([torch.einsum("oi,bi...->bo...", *pair) for pair in pairs], 1)
        if batch.dim() < 4:
            return batch
        if self._swaps_sides:  # Whole quarter turns are exact, and crop nothing from a rectangle.
            quarters = round(degrees / 90)
            batch, angle = batch.rot90(quarters, (-2, -1)), angle - quarters * math.pi / 2
        planes, sides = batch.flatten(1, -3), batch.shape[-2:]
        rim = torch.cat([planes[..., [0, -1], :].flatten(2), planes[..., [0, -1]].flatten(2)], 2)
        background = rim.median(2).values[..., None, None] * self._are_scalars
        places = pixel_positions(*sides) @ rotation(angle) * [2 / sides[1], -2 / sides[0]]
        grid = torch.from_numpy(places).expand(len(batch), -1, -1, -1)
        moved = F.grid_sample(planes - background, grid, "bicubic", align_corners=False)
        return (moved + background).reshape(batch.shape)

    def _mixings(self, angle: float) -> list[Tensor]:
        element, power = self._element(angle)
        distinct = {id(field): field for field in self._fields}
        matrices = {
            key: torch.from_numpy(fractional_matrix_power(field(element), power).real.copy())
            for key, field in distinct.items()
        }
        return [matrices[id(field)].double() for field in self._fields]

    def _element(self, angle: float) -> tuple[object, float]:
        """An element, and the power of it that turns by this angle."""
        group = self._group
        host, dimensions = group.host, group.matrices.shape[-1]
        if (exact := group.element(in_dimensions(dimensions, rotation(angle)))) is not None:
            return exact, 1
        known = list(zip(group.elements, group.matrices, strict=True))
        turns = {}
        for element, g in host.generators(group.space) if host.is_planar(group.space) else known:
            step = math.atan2(g[1, 0], g[0, 0])
            if 1e-9 < step < 3 and np.allclose(g, in_dimensions(dimensions, rotation(step))):
                turns[step] = element
        if not turns:
            raise ValueError(
                f"the group {group.space.fibergroup.name} does not say how its fields turn by "
                f"{math.degrees(angle):g}°; use scalar fields, or a group with 3 or more rotations"
            )
        return turns[min(turns)], angle / min(turns)
