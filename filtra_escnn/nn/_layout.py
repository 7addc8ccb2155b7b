"""Where a type's fields lie among its channels.

It is plain Python and no tensor, so it needs no device and no place in a checkpoint.
"""

import itertools
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._hosts.protocols import FieldType, Representation

TOLERANCE = 1e-6  # Of a matrix's entries. The hosts find some changes of basis numerically.


class AlikeFields(NamedTuple):
    """Adjacent fields that are treated alike."""

    fields: int
    size: int  # Of each.
    permutes: bool


class Layout(NamedTuple):
    runs: tuple[AlikeFields, ...]
    repeats: int = 1  # Of all the runs, so that fields that alternate cost few operators.

    @property
    def all_permute(self) -> bool:
        return all(run.permutes for run in self.runs)

    @property
    def any_permutes(self) -> bool:
        return any(run.permutes for run in self.runs)

    def spread(self, values: Tensor, axis: int, is_shift: bool = False) -> Tensor:
        """From a value for each field to one for each channel. Only permutation fields shift."""
        if len(self.runs) == 1 and (self.all_permute or not is_shift):
            return values.repeat_interleave(self.runs[0].size, axis)
        parts = self._split(values, axis, [run.fields for run in self.runs])
        for i, run in enumerate(self.runs):
            part = torch.zeros_like(parts[i]) if is_shift and not run.permutes else parts[i]
            parts[i] = part.repeat_interleave(run.size, axis + 1)
        return torch.cat(parts, axis + 1).flatten(axis, axis + 1)

    def means(self, x: Tensor) -> Tensor:
        """[batch, channels, ...] to [batch, fields, ...]."""
        parts = self._split(x, 1, [run.fields * run.size for run in self.runs])
        means = [parts[i].unflatten(2, (-1, run.size)).mean(3) for i, run in enumerate(self.runs)]
        return torch.cat(means, 2).flatten(1, 2)

    def _split(self, x: Tensor, axis: int, widths: list[int]) -> list[Tensor]:
        return list(x.unflatten(axis, (self.repeats, -1)).split(widths, axis + 1))


def layout_of(in_type: FieldType) -> Layout:
    distinct = {id(field): field for field in in_type.representations}
    kinds = {key: (field.size, permutes(field)) for key, field in distinct.items()}
    alike = itertools.groupby(kinds[id(field)] for field in in_type.representations)
    runs = tuple(AlikeFields(len(list(fields)), *kind) for kind, fields in alike)
    period = next(n for n in itertools.count(1) if runs[:n] * (len(runs) // n) == runs)
    return Layout(runs[:period], len(runs) // period)


def permutes(field: Representation) -> bool:
    """By its matrices: the hosts' own label is lost on some restrictions and products."""
    matrices = np.array([field(g) for g in field.group.testing_elements()])
    if not np.allclose(matrices @ matrices.swapaxes(1, 2), np.eye(field.size), atol=TOLERANCE):
        raise ValueError(
            f"in_type has the field {field.name}, whose length the group changes; use an "
            "orthogonal change of basis"
        )
    return bool(matrices.min() > -TOLERANCE)
