"""How a group's elements act on a batch of fields.

An element is known by its matrix, so that a restricted group shares it with the whole one.
"""

import itertools
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from ..._hosts.host import Host
from ..._hosts.protocols import Representation, Space
from ..._math.described_groups import generating
from ..._math.grid import maps_grid_to_itself
from ..._math.waves import in_dimensions, transform_image

IDENTITY = np.eye(2)  # In any number of dimensions, as a matrix leaves alone the axes it lacks.


class Move(NamedTuple):
    """One matrix for the channels and one for the pixels. A true turn has the same for both."""

    channels: np.ndarray = IDENTITY
    pixels: np.ndarray = IDENTITY
    # If they differ, the group of the outputs to test. The steerable layers are then conjugated.
    group: "Symmetries | None" = None

    def concerns(self, output: "Action") -> bool:
        """After a restriction, an output answers only to its own group."""
        return output.group is self.group if self.group else output.includes(self.channels)


class Symmetries:
    """A gspace's group, or a sample of a continuous one. `known` and `parts` are its model's."""

    def __init__(
        self, host: Host, space: Space, known: Collection[Space], parts: Collection[torch.nn.Module]
    ) -> None:
        self.host, self.space, self.is_finite = host, space, space.fibergroup.order() > 0
        self.elements, matrices = zip(*host.elements(space, known, parts), strict=True)
        self.matrices = np.array(matrices)
        self._fields: dict[tuple[Representation, bytes], np.ndarray] = {}

    def on_grid(self, has_grid: bool = True) -> np.ndarray:
        """The matrices under which a model can be exact. With no grid, a finite group's all are."""
        return self.matrices[maps_grid_to_itself(self.matrices) | (self.is_finite and not has_grid)]

    @cached_property
    def turning_axes(self) -> np.ndarray:
        """Whether the group does more to each of x, y and z than to flip it."""
        diagonals = in_dimensions(3, self.matrices).diagonal(axis1=1, axis2=2)
        return (np.abs(diagonals) < 1 - 1e-9).any(axis=0)

    def split_moves(self, has_grid: bool, is_oblong: bool) -> list[Move]:
        """Moves of the channels alone, then of the pixels alone, that stand for every element."""
        moves = [Move(channels=g, group=self) for g in generators(self.matrices)]
        chosen = generators(self.matrices, is_oblong)
        if has_grid and not maps_grid_to_itself(self.matrices).all():
            chosen = self._stand_ins(chosen, is_oblong)
        return moves + [Move(pixels=g, group=self) for g in chosen if has_grid]

    def _stand_ins(self, matrices: list[np.ndarray], is_oblong: bool) -> list[np.ndarray]:
        """Symmetries of the grid: a quarter turn in each plane that turns, and these mirrors."""
        axes, dimensions = np.flatnonzero(self.turning_axes), len(matrices[0])
        found = []
        for plane in itertools.pairwise(axes):
            found.append(turn := np.eye(dimensions))
            turn[np.ix_(plane, plane)] = [[0, -1], [1, 0]]
            found += [turn @ turn] * is_oblong
        for g in matrices:
            signs = g.diagonal().copy()
            signs[axes], signs[axes[0]] = 1, np.linalg.det(g[np.ix_(axes, axes)])
            if find(np.array([np.eye(dimensions), *found]), np.diag(signs)) is None:
                found.append(np.diag(signs.round()))
        return found

    def element(self, matrix: np.ndarray) -> object | None:
        """The host's element that acts by this matrix, if there is one."""
        if (index := find(self.matrices, matrix)) is not None:
            return self.elements[index]
        return None if self.is_finite else self.host.element_at(self.space, matrix)

    def represent(self, field: Representation, matrix: np.ndarray) -> np.ndarray:
        if (key := (field, matrix.tobytes())) not in self._fields:
            if (element := self.element(matrix)) is None:
                raise ValueError(
                    "out_type's group is not a subgroup of in_type's; check both gspaces"
                )
            self._fields[key] = np.asarray(field(element))
        return self._fields[key]


class Action(NamedTuple):
    """A group's matrices, applied to the channels of a batch. With no fields, it leaves them."""

    group: Symmetries
    fields: Sequence[Representation] = ()

    @property
    def is_scalar(self) -> bool:
        return all(field.is_trivial() for field in self.fields)

    def on_channels(self, matrix: np.ndarray, batch: np.ndarray, undo: bool = False) -> np.ndarray:
        if not self.fields or matrix is IDENTITY:
            return batch
        flat = batch.reshape(*batch.shape[:2], -1)
        turned, start, previous = np.empty(flat.shape, flat.dtype), 0, None
        for field in self.fields:
            if field is not previous:
                mixing = self.group.represent(previous := field, matrix)
                mixing = (np.linalg.inv(mixing) if undo else mixing).astype(flat.dtype)
            channels = np.s_[:, start : (start := start + field.size)]
            np.matmul(mixing, flat[channels], out=turned[channels])
        return turned.reshape(batch.shape)

    def moved(self, move: Move, batch: np.ndarray, undo: bool = False) -> np.ndarray:
        """The pixels' matrix must map the grid to itself. A subgroup's fields may have to stay."""
        if self.includes(move.channels):
            batch = self.on_channels(move.channels, batch, undo)
        return transform_image(batch, move.pixels.T if undo else move.pixels)

    def includes(self, matrix: np.ndarray) -> bool:
        return self.group.element(matrix) is not None


def find(matrices: np.ndarray, matrix: np.ndarray) -> int | None:
    size = max(matrices.shape[-1], len(matrix))
    gaps = np.abs(in_dimensions(size, matrices) - in_dimensions(size, matrix)).max(axis=(1, 2))
    return int(gaps.argmin()) if gaps.min() < 1e-7 else None


def generators(matrices: np.ndarray, is_oblong: bool = False) -> list[np.ndarray]:
    """A few of a group's matrices, or of its sample's. What commutes with these does with all."""
    matrices = np.roll(matrices, -(find(matrices, IDENTITY) or 0), axis=0)
    if is_oblong:  # A turn that changes the shape says nothing of its powers, so flips come first.
        turns = np.abs(matrices.diagonal(axis1=1, axis2=2)).min(axis=1) < 1 - 1e-9
        matrices = matrices[np.argsort(turns, kind="stable")]

    def times_each(element: int) -> list[int]:
        return [find(matrices, product) or 0 for product in matrices[element] @ matrices]

    return [matrices[row[0]] for row in generating(len(matrices), times_each) if row[0]]
