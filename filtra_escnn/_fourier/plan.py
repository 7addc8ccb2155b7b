"""What the Fourier convolution needs to know about a layer, whatever its input."""

import functools
from collections.abc import Sequence
from typing import Literal

import numpy as np

from .._math.fields import Copy, FieldKind, Fields
from .._math.group import Group
from .modes import Mode, modes_of_taps, smooth_modes

Sides = tuple[int, ...]  # One number for each axis of an image.


class Plan:
    """A convolution that is equivariant under a group which rotates its filters exactly.

    Args:
        key: the same as a string, in one of the formats of keys.py.
        sources: the input's fields in one of the `groups`, and likewise the `targets`.
        whole_filter: whether the operators take that, or only each output field's first row.
    """

    def __init__(
        self,
        key: str,
        group: Group,
        sources: list[Fields],
        targets: list[Fields],
        kernel_size: int,
        dilation: int,
        groups: int,
        whole_filter: bool,
        modes: Literal["taps", "smooth"] | list[Mode],
    ) -> None:
        self.key, self.group, self.sources, self.targets = key, group, sources, targets
        self.kernel_size, self.dilation, self.groups = kernel_size, dilation, groups
        self.whole_filter, self.uses_taps, self._modes = whole_filter, modes == "taps", modes
        # Whether it takes a row for each coset. A linear layer's plan is over its whole group.
        self.takes_cosets = self.uses_taps and group.dimensions > 0
        self.in_size = _count_channels("sources", sources)
        self.out_size = _count_channels("targets", targets)
        if not (whole_filter or (len(targets) == 1 and targets[0].kind.is_regular)):
            raise ValueError("only regular output fields are determined by their first rows")
        rows = groups * (self.out_size if whole_filter else len(targets[0].channels))
        self.rows_shape = rows, self.in_size, *[kernel_size] * group.dimensions
        self.taps = kernel_size**group.dimensions
        self.span = dilation * (kernel_size - 1) + 1

    @functools.cached_property
    def modes(self) -> list[Mode]:
        if isinstance(self._modes, list):
            return self._modes
        return (modes_of_taps if self.uses_taps else smooth_modes)(self.group, self.kernel_size)

    @functools.cached_property
    def transposed(self) -> "Plan":
        """From the output's fields to the input's. At stride 1, it gives the input's gradient."""
        sides = [[_dual(fields) for fields in side] for side in (self.targets, self.sources)]
        geometry = self.kernel_size, self.dilation, self.groups
        return Plan("", self.group, sides[0], sides[1], *geometry, True, self._modes)

    def generators(self, fields: Fields) -> np.ndarray:
        """The channels of an output field whose rows of the filter determine the others."""
        return np.arange(1 if fields.kind.is_regular else fields.kind.size)

    def filter_rows(self, fields: Fields) -> np.ndarray:
        """Where those rows lie in what the operators take: [fields, generators]."""
        if self.whole_filter:
            return fields.channels[:, self.generators(fields)]
        return np.arange(len(fields.channels))[:, None]

    def output_size(self, size: Sequence[int], stride: Sides, padding: Sides) -> Sides:
        axes = zip(size, padding, stride, strict=True)
        return tuple((n + 2 * margin - self.span) // step + 1 for n, margin, step in axes)


def _dual(fields: Fields) -> Fields:
    kind = fields.kind
    if kind.matrices is None:
        return fields
    copies = tuple(Copy(irrep, rows.T, columns.T) for irrep, columns, rows in kind.copies)
    matrices = np.linalg.inv(kind.matrices).swapaxes(1, 2)
    return fields._replace(kind=FieldKind(kind.size, copies, matrices))


def _count_channels(name: str, side: list[Fields]) -> int:
    channels = np.concatenate([fields.channels.ravel() for fields in side])
    if missing := np.setdiff1d(np.arange(len(channels)), channels).tolist():
        raise ValueError(
            f"{name} must list each channel from 0 to {len(channels) - 1} once, "
            f"but lacks {missing[0]}"
        )
    return len(channels)
