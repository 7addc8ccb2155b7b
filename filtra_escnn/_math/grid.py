"""Rotating and reflecting a filter on a k×k grid: the matrices T with (Tκ)(x) = κ(g⁻¹x)."""

from collections.abc import Callable
from functools import partial

import numpy as np

KRIGING_LENGTH = 3.0


def tap_positions(size: int) -> np.ndarray:
    """The (x, y) of each tap in row-major order, [size², 2]. y grows upwards."""
    rows, columns = np.divmod(np.arange(size * size), size)
    return np.stack([columns - (size - 1) / 2, (size - 1) / 2 - rows], axis=1)


def matern(a: np.ndarray, b: np.ndarray, length: float) -> np.ndarray:
    """The Matérn 5/2 covariance between two lists of points."""
    z = np.sqrt(5) / length * np.hypot(*(a.T[:, :, None] - b.T[:, None, :]))
    return (1 + z + z * z / 3) * np.exp(-z)


def maps_grid_to_itself(matrices: np.ndarray) -> np.ndarray:
    return np.abs(matrices - np.round(matrices)).max(axis=(-2, -1)) < 1e-9


def tap_sources(size: int, matrix: np.ndarray) -> np.ndarray:
    """For a symmetry of the grid, the tap g⁻¹x that each tap x is copied from."""
    x, y = (tap_positions(size) @ np.round(matrix)).T
    return np.round(((size - 1) / 2 - y) * size + x + (size - 1) / 2).astype(np.int64)


def taps_inside(size: int, matrices: np.ndarray) -> np.ndarray:
    """The taps that stay inside the square ±size/2 under every one of the matrices."""
    reach = np.abs(tap_positions(size) @ matrices).max(axis=(0, 2))
    return np.flatnonzero(reach <= size / 2 + 1e-9)


def _kriging(size: int, taps: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    grid = tap_positions(size)
    moved = grid[taps] @ matrix.T
    transform = np.linalg.solve(
        matern(grid, grid, KRIGING_LENGTH), matern(grid, moved, KRIGING_LENGTH)
    )
    # A tap that lands on the grid is copied: spare it the solver's rounding.
    lands_on = np.abs(grid[:, None] - moved).max(axis=2) < 1e-9
    return np.where(lands_on.any(axis=0), lands_on, transform)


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
    window: Callable[[np.ndarray], np.ndarray], size: int, taps: np.ndarray, matrix: np.ndarray
) -> np.ndarray:
    x, y = (tap_positions(size) @ matrix).T
    nodes = np.arange(-1, size + 1)
    clamped = np.eye(size)[np.clip(nodes, 0, size - 1)]
    along_rows, along_columns = (
        window(np.abs(np.clip(at + (size - 1) / 2, 0, size - 1)[:, None] - nodes)) @ clamped
        for at in (-y, x)
    )
    transform = np.zeros((size * size, len(taps)))
    transform[taps] = (along_rows[:, taps // size] * along_columns[:, taps % size])[taps]
    return transform


# name → f(size, taps, g) = T_g, from the given taps to the whole grid: [size², len(taps)].
INTERPOLATIONS: dict[str, Callable[[int, np.ndarray, np.ndarray], np.ndarray]] = {
    "kriging": _kriging,
    "bilinear": partial(_sampled, _linear),
    "bicubic": partial(_sampled, _cubic),
    "nearest": partial(_sampled, _nearest),
}
