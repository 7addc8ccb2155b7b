"""The error of a model under each element of its group."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import torch

from ..._checks import whole_number
from ..._hosts.protocols import FieldType
from ..._math.planar import PlanarGroup
from ..calling import at_any_size
from ..precision import full_precision
from ..watching import Model
from .baseline import Baseline
from .field_types import OutTypes, first_layers_inputs, output_actions, planar_action
from .inputs import InputKind, Inputs, Size
from .report import ElementError, EquivarianceReport
from .subject import Subject
from .training import settle_norms

InTypes = FieldType | Sequence[FieldType] | None
Sizes = int | Size | list[int | Size | None]


class Measurement:
    """It takes the arguments of `equivariance_error`."""

    @at_any_size()
    @full_precision()
    def __init__(
        self,
        module: Model,
        in_type: InTypes = None,
        out_type: OutTypes = None,
        size: Sizes = 33,
        sigma: float = 1.0,
        samples: int = 32,
        seed: int = 0,
    ) -> None:
        if not callable(module):
            kind = type(module).__name__
            raise TypeError(f"module is a {kind}; use a torch.nn.Module or a function")
        if not sigma > 0:
            raise ValueError(f"sigma={sigma!r} is not positive; use a blur in pixels, such as 1.0")
        samples, seed = whole_number("samples", samples, 1), whole_number("seed", seed, 0)
        self.subject = subject = Subject(module)

        def inputs_of(in_type: FieldType | Sequence[FieldType]) -> Inputs:
            return Inputs(tuple(_each_input(subject, in_type, size)), samples, sigma, seed)

        in_type = getattr(module, "in_type", None) if in_type is None else in_type
        inputs = first_layers_inputs(subject, inputs_of) if in_type is None else inputs_of(in_type)
        settle_norms(subject, inputs)
        baseline = Baseline(subject, inputs)
        if baseline.constant and subject.like.dtype == torch.float32:
            with suppress(Exception):  # Not every model or device takes float64.
                baseline = Baseline(Subject(subject.model, torch.float64), inputs)
                self.subject = subject = baseline.subject
        self.inputs, self.constant = inputs, [f"output{path}" for path in baseline.constant]
        self.actions = output_actions(subject, inputs, baseline.outputs, out_type)
        is_constant = baseline.constant == list(self.actions)
        self.errors = [
            (matrix, element._replace(error=np.nan) if is_constant else element)
            for matrix, element in self._errors(baseline)
        ]
        self.report = EquivarianceReport(tuple(e for _, e in self.errors), None, is_constant)

    def _errors(self, whole: Baseline) -> Iterator[tuple[np.ndarray, ElementError]]:
        """The largest error among the outputs, for each element that any of their groups has."""
        centres: dict[Size, Baseline] = {}
        for path, (values, _) in whole.outputs.items():
            group, size = self.actions[path].group, values.shape[2:]
            if len(group.on_grid) < group.order and size not in centres:
                centres[size] = Baseline(self.subject, self.inputs, size)
                dead = [p for p in centres[size].constant if p not in whole.constant]
                self.constant += [f"off the grid, the central pixel of output{p}" for p in dead]
        for group, g in _elements([action.group for action in self.actions.values()]):
            matrix, on_grid = group.matrices[g], g in group.on_grid
            baselines = [whole] if on_grid else centres.values()
            errors = [error for each in baselines for error in each.errors(matrix, self.actions)]
            angle, mirrored = round(float(np.degrees(group.angles[g])), 9), bool(group.mirrored[g])
            yield matrix, ElementError(angle, mirrored, on_grid, float(np.max(errors)))


def _elements(groups: list[PlanarGroup]) -> Iterator[tuple[PlanarGroup, int]]:
    """Each element of any of the groups once, without the identity."""
    groups = sorted(groups, key=lambda group: -group.order)
    for index, group in enumerate(groups):
        for g in range(1, group.order):
            if all(earlier.find(group.matrices[g]) is None for earlier in groups[:index]):
                yield group, g


def _each_input(
    subject: Subject, in_type: FieldType | Sequence[FieldType], size: Sizes
) -> Iterator[InputKind]:
    in_types = in_type if isinstance(in_type, Sequence) else [in_type]
    sizes: list = size if isinstance(size, list) and in_types is in_type else [size] * len(in_types)
    if not in_types or len(sizes) != len(in_types):
        raise ValueError(
            f"in_type has {len(in_types)} entries and size={size!r}; give both one for each input"
        )
    for field_type, given in zip(in_types, sizes, strict=True):
        action = planar_action(subject, "in_type", field_type)
        sides = given if isinstance(given, tuple | list) else (given, given)
        if given is None or field_type.gspace.dimensionality == 0:
            yield InputKind(field_type, action, None)
        elif len(sides) != 2:
            raise ValueError(f"size={given!r} is not an image's; use a side or (height, width)")
        else:
            height, width = (whole_number("size", side, 1) for side in sides)
            yield InputKind(field_type, action, (height, width))
