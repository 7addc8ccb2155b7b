"""Rotating and reflecting a filter on a k×k grid: the matrices T with (Tκ)(x) = κ(g⁻¹x)."""

from collections.abc import Callable
from functools import partial

import numpy as np


def tap_positions(size: int) -> np.ndarray:
    """The (x, y) of each tap in row-major order, [size², 2]. y grows upwards."""
    rows, columns = np.divmod(np.arange(size * size), size)
    return np.stack([columns - (size - 1) / 2, (size - 1) / 2 - rows], axis=1)


def covariance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """That of a typical image between two lists of points: Matérn 5/2, of length 3 taps."""
    z = np.subtract.outer(a[:, 0], b[:, 0]) ** 2
    z += np.subtract.outer(a[:, 1], b[:, 1]) ** 2
    z = np.sqrt(z * (5 / 9), out=z)
    return (1 + z * (1 + z / 3)) * np.exp(-z)


def tap_covariance(size: int) -> np.ndarray:
    """C, with which a filter κ's mean square response to such images is κᵀCκ."""
    offsets = covariance(np.indices((size, size)).reshape(2, -1).T * 1.0, np.zeros((1, 2)))
    apart = np.abs(np.subtract.outer(np.arange(size), np.arange(size)))
    table = offsets.reshape(size, size)[apart][:, :, apart]
    return table.swapaxes(1, 2).reshape(size * size, size * size)


def maps_grid_to_itself(matrices: np.ndarray) -> np.ndarray:
    return np.abs(matrices - np.round(matrices)).max(axis=(-2, -1)) < 1e-9


def tap_sources(size: int, matrix: np.ndarray) -> np.ndarray:
    """For a symmetry of the grid, the tap g⁻¹x that each tap x is copied from."""
    x, y = (tap_positions(size) @ np.round(matrix)).T
    return np.round(((size - 1) / 2 - y) * size + x + (size - 1) / 2).astype(np.int64)


class Orbits:
    """The taps, as sets that some symmetries of the grid move into each other."""

    def __init__(self, size: int, matrices: np.ndarray) -> None:
        sources = np.stack([tap_sources(size, matrix) for matrix in matrices])
        # Tap q is where matrices[moves[q]] takes firsts[of_tap[q]].
        self.moves = sources.argmin(axis=0)
        self.firsts, self.of_tap, self.sizes = np.unique(
            sources.min(axis=0), return_inverse=True, return_counts=True
        )
        self.radii = np.linalg.norm(tap_positions(size)[self.firsts], axis=1)
        self.by_radius = np.argsort(np.round(self.radii, 9), kind="stable")


def taps_inside(size: int, matrices: np.ndarray) -> np.ndarray:
    """The taps that stay inside the square ±size/2 under every one of the matrices."""
    reach = np.abs(tap_positions(size) @ matrices).max(axis=(0, 2))
    return np.flatnonzero(reach <= size / 2 + 1e-9)


def _kriging(size: int, taps: np.ndarray, matrices: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    grid = tap_positions(size)
    moved = (grid[wanted] @ matrices.swapaxes(1, 2)).reshape(-1, 2)
    transforms = np.linalg.solve(tap_covariance(size), covariance(grid, moved))
    # A tap that lands on the grid is copied: spare it the solver's rounding.
    for column in np.flatnonzero(np.abs((moved - grid[0] + 0.5) % 1 - 0.5).max(axis=1) < 1e-9):
        transforms[:, column] = np.abs(grid - moved[column]).max(axis=1) < 1e-9
    return transforms.reshape(size * size, len(matrices), len(wanted)).swapaxes(0, 1)


def _nearest(distance: np.ndarray) -> np.ndarray:
    # Ties are split equally; otherwise rounding noise would pick the tap.
    return np.heaviside(0.5 - np.round(distance, 9), 0.5)


def _linear(distance: np.ndarray) -> np.ndarray:
    return np.maximum(1 - distance, 0)


def _cubic(distance: np.ndarray) -> np.ndarray:
    near = (1.5 * distance - 2.5) * distance**2 + 1
    far = ((-0.5 * distance + 2.5) * distance - 4) * distance + 2
    return np.where(distance < 1, near, np.where(distance < 2, far, 0))


def _sampled(
    window: Callable[[np.ndarray], np.ndarray],
    size: int,
    taps: np.ndarray,
    matrices: np.ndarray,
    wanted: np.ndarray,
) -> np.ndarray:
    x, y = np.moveaxis(tap_positions(size)[taps] @ matrices, 2, 0)
    nodes = np.arange(-1, size + 1)
    clamped = np.eye(size)[np.clip(nodes, 0, size - 1)]
    along_rows, along_columns = (
        window(np.abs(np.clip(at + (size - 1) / 2, 0, size - 1)[:, :, None] - nodes)) @ clamped
        for at in (-y, x)
    )
    transforms = np.zeros((len(matrices), size * size, len(wanted)))
    transforms[:, taps] = along_rows[:, :, wanted // size] * along_columns[:, :, wanted % size]
    return transforms


# name → f(size, the taps that are kept, matrices g, the wanted ones among those taps)
# = each T_g, from the wanted taps to the whole grid: [matrices, size², wanted].
INTERPOLATIONS: dict[str, Callable[[int, np.ndarray, np.ndarray, np.ndarray], np.ndarray]] = {
    "kriging": _kriging,
    "bilinear": partial(_sampled, _linear),
    "bicubic": partial(_sampled, _cubic),
    "nearest": partial(_sampled, _nearest),
}
