"""The error of a model under each element of its group."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import torch

from ..._checks import whole_number
from ..._hosts.protocols import FieldType
from ..calling import at_any_size
from ..precision import full_precision
from ..watching import Model
from .actions import IDENTITY, Move, Symmetries, find, generators
from .baseline import ROUNDING, Baseline
from .breaks import Search
from .field_types import OutTypes, checked_action, first_layers_inputs, output_actions
from .inputs import InputKind, Inputs, Size
from .report import ElementError, EquivarianceReport, element_error
from .subject import Subject
from .training import settle_norms

InTypes = FieldType | Sequence[FieldType] | None
Sizes = int | Size | list[int | Size | None]
IMAGES, VOLUMES = 32, 8  # How many are tried, unless the caller says.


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
        samples: int | None = None,
        seed: int = 0,
    ) -> None:
        if not callable(module):
            kind = type(module).__name__
            raise TypeError(f"module is a {kind}; use a torch.nn.Module or a function")
        if not sigma > 0:
            raise ValueError(f"sigma={sigma!r} is not positive; use a blur in pixels, such as 1.0")
        count = None if samples is None else whole_number("samples", samples, 1)
        seed = whole_number("seed", seed, 0)
        self.subject = subject = Subject(module)

        def inputs_of(in_type: FieldType | Sequence[FieldType]) -> Inputs:
            each = tuple(_each_input(subject, in_type, size))
            usual = VOLUMES if any(len(entry.size) == 3 for entry in each) else IMAGES
            return Inputs(each, count or usual, sigma, seed)

        in_type = getattr(module, "in_type", None) if in_type is None else in_type
        inputs = first_layers_inputs(subject, inputs_of) if in_type is None else inputs_of(in_type)
        settle_norms(subject, inputs)
        baseline = Baseline(subject, inputs)
        if baseline.constant and subject.like.dtype == torch.float32:
            with suppress(Exception):  # Without float64, it stays constant and proves nothing.
                baseline = Baseline(Subject(subject.model, torch.float64), inputs)
                self.subject = subject = baseline.subject
        self.inputs, self.constant = inputs, [f"output{path}" for path in baseline.constant]
        self.actions = output_actions(subject, inputs, baseline.outputs, out_type)
        is_constant = baseline.constant == list(self.actions)
        has_grid = bool(inputs.size) or any(y.ndim > 2 for y, _ in baseline.outputs.values())
        groups = dict.fromkeys(action.group for action in self.actions.values())
        self._on_grid = {group: group.on_grid(has_grid) for group in groups}
        is_oblong = len(set(inputs.size)) > 1
        on_grid = self._on_grid.values()
        self.turns = [Move(g, g) for each in on_grid for g in generators(each, is_oblong)]
        self.splits = [move for each in groups for move in each.split_moves(has_grid, is_oblong)]
        # The groups that a true turn cannot test exactly.
        self.off_grid = [g for g in groups if len(self._on_grid[g]) < len(g.matrices)]
        self.baseline = baseline
        # Quantisation looks like magnified rounding, except that it is large in a single module.
        search = self.search(5 * ROUNDING)
        if baseline.modest != baseline.rounding and (not search.layers or search.breaks()):
            baseline.rounding = baseline.modest
        self.errors = list(self._errors(baseline, is_constant))
        self.report = EquivarianceReport(tuple(e for _, e in self.errors), None, is_constant)

    def search(self, tolerance: float, samples: int = 2) -> Search:
        moves = self.turns, self.splits, self.off_grid
        inputs = self.inputs.few(samples) if self.inputs.size else self.inputs  # Vectors are cheap.
        return Search(self.subject, inputs, self.actions, *moves, tolerance)

    def _errors(
        self, whole: Baseline, is_constant: bool
    ) -> Iterator[tuple[np.ndarray, ElementError]]:
        """The largest error among the outputs, for each element that any of their groups has."""
        centres: dict[Size, Baseline] = {}
        for path, (values, _) in whole.outputs.items():
            group, size = self.actions[path].group, values.shape[2:]
            if group in self.off_grid and size not in centres:
                centres[size] = Baseline(self.subject, self.inputs, size)
                dead = [p for p in centres[size].constant if p not in whole.constant]
                self.constant += [f"off the grid, the central pixel of output{p}" for p in dead]
        for group, element, matrix in _elements(list(self._on_grid)):
            on_grid = find(self._on_grid[group], matrix) is not None
            baselines = [whole] if on_grid else centres.values()
            move = Move(matrix, matrix)
            errors = [error for each in baselines for error in each.errors(move, self.actions)]
            error = np.nan if is_constant else float(np.max(errors))
            yield matrix, element_error(group.matrices, matrix, element, on_grid, error)


def _elements(groups: list[Symmetries]) -> Iterator[tuple[Symmetries, object, np.ndarray]]:
    """Each element of any of the groups once, without the identity."""
    earlier = [IDENTITY[None]]
    for group in sorted(groups, key=lambda group: -len(group.matrices)):
        for element, matrix in zip(group.elements, group.matrices, strict=True):
            if all(find(matrices, matrix) is None for matrices in earlier):
                yield group, element, matrix
        earlier.append(group.matrices)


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
        action = checked_action(subject, "in_type", field_type)
        dimensions = 0 if given is None else field_type.gspace.dimensionality
        sides = given if dimensions and isinstance(given, tuple | list) else (given,) * dimensions
        if len(sides) != dimensions:
            names = ", ".join(("depth", "height", "width")[-dimensions:])
            raise ValueError(f"size={given!r} does not fit the gspace; use a side or ({names})")
        yield InputKind(field_type, action, tuple(whole_number("size", n, 1) for n in sides))
