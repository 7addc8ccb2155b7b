"""A plan's modes: filters that transform by irreps, and that span all of a layer's filters."""

import functools
import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.linalg import hadamard

from .._math.fields import find_copies
from .._math.grid import Orbits, tap_sources
from .._math.group import Group, Irrep
from .._math.volume_modes import modes_of

NOISE = 1e-6  # The hosts sample their basis in float32.
WORST_CONDITION = 50


class Mode(NamedTuple):
    irrep: Irrep
    filters: np.ndarray  # [irrep size, taps], with Φ(gx) = ψ(g) Φ(x)


@functools.cache
def folding(size: int, dimensions: int) -> np.ndarray:
    """The signed sums of the taps that the axes mirror into each other, as a matrix.

    A planar mode is even or odd along each axis, so it needs only a quarter of those sums.
    """
    halves = [sorted({at, size - 1 - at}) for at in range((size + 1) // 2)]
    taps = np.arange(size**dimensions).reshape([size] * dimensions)
    sets = itertools.product(halves, repeat=dimensions)
    groups = sorted((taps[np.ix_(*axes)].ravel().tolist() for axes in sets), key=len)
    matrix, row = np.zeros((taps.size, taps.size)), 0
    for group in groups:
        matrix[row : row + len(group), group] = hadamard(len(group))
        row += len(group)
    return matrix


def modes_of_taps(group: Group, size: int) -> list[Mode]:
    """Under symmetries of the grid, they are signed sums of each orbit's taps."""
    of_tap = Orbits(size, group.matrices).of_tap
    sources = np.stack([tap_sources(size, matrix) for matrix in group.matrices])
    modes = []
    for orbit in range(of_tap.max() + 1):
        taps = np.flatnonzero(of_tap == orbit)
        for copy in find_copies(group, (sources[:, taps, None] == taps).astype(np.float64)):
            modes.append(Mode(copy.irrep, np.zeros((len(copy.rows), len(of_tap)))))
            modes[-1].filters[:, taps] = copy.rows
    return modes


@functools.lru_cache(maxsize=16)
def smooth_modes(group: Group, size: int) -> list[Mode]:
    modes = modes_of(group, size)
    return spanning_modes(group, size, {irrep: modes.of_irrep(irrep)[0] for irrep in group.irreps})


def spanning_modes(group: Group, size: int, filters: Mapping[Irrep, np.ndarray]) -> list[Mode]:
    """Independent, sparse modes with the span of each irrep's [filters, irrep size, taps]."""
    fold = folding(size, group.dimensions)
    fold = fold / np.linalg.norm(fold, axis=1, keepdims=True)
    largest = max(np.abs(some).max(initial=0) for some in filters.values())
    modes = []
    for irrep, some in filters.items():
        folded = some @ fold.T / largest
        is_complex = len(group.commutant(irrep)) == 2 == folded.shape[1]
        rows = (
            folded[:, 0] + 1j * folded[:, 1]
            if is_complex
            else folded.reshape(-1, folded.shape[1] * len(fold))
        )
        for row in _echelon(rows):
            parts = np.stack([row.real, row.imag]) if is_complex else row.reshape(-1, len(fold))
            parts = np.where(np.abs(parts) > NOISE, parts, 0)
            modes.append(Mode(irrep, parts @ fold / np.linalg.norm(parts) * np.sqrt(len(parts))))
    return modes


def _echelon(rows: np.ndarray) -> list[np.ndarray]:
    """A basis of their span, each with a 1 where the others have a 0."""
    _, lengths, rows = np.linalg.svd(rows, full_matrices=False)
    rows = rows[lengths > 30 * NOISE]
    for done in range(len(rows)):
        row, column = np.unravel_index(np.abs(rows[done:]).argmax(), rows[done:].shape)
        rows[[done, done + row]] = rows[[done + row, done]]
        pivot = rows[done] / rows[done, column]
        rows -= np.outer(rows[:, column], pivot)
        rows[done] = pivot
    return list(rows)


def are_independent(modes: list[Mode]) -> bool:
    """Whether one row of a filter tells how much of each mode it has, in float32."""
    filters = np.concatenate([mode.filters for mode in modes])
    return len(filters) <= filters.shape[1] and bool(np.linalg.cond(filters) < WORST_CONDITION)
