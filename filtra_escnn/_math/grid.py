"""Rotating and reflecting a filter of side k: the matrices T with (Tκ)(x) = κ(g⁻¹x)."""

from collections.abc import Callable
from functools import partial

import numpy as np

from .waves import axis_directions, pixel_positions

MAX_KERNEL_SIZE = 33
MAX_VOLUME_KERNEL_SIZE = 9


def largest_kernel(dimensions: int) -> int:
    return MAX_VOLUME_KERNEL_SIZE if dimensions == 3 else MAX_KERNEL_SIZE


def tap_positions(size: int, dimensions: int) -> np.ndarray:
    """The (x, y, …) of each tap, in row-major order."""
    return pixel_positions(*[size] * dimensions).reshape(size**dimensions, dimensions)


def _indices(size: int, points: np.ndarray) -> np.ndarray:
    """The inverse, for any points: their place on each axis of the filter, [dimensions, ...]."""
    return np.moveaxis(points * axis_directions(points.shape[-1]) + (size - 1) / 2, -1, 0)[::-1]


def covariance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """That of a typical image between two lists of points: Matérn 5/2, of length 3 taps."""
    squares = np.zeros((len(a), len(b)))
    for axis in zip(a.T, b.T, strict=True):
        squares += np.subtract.outer(*axis) ** 2
    return covariance_at(squares)


def covariance_at(squares: np.ndarray) -> np.ndarray:
    """The same, from the squares of the distances."""
    z = np.sqrt(squares * (5 / 9))
    return (1 + z * (1 + z / 3)) * np.exp(-z)


def tap_covariance(size: int, dimensions: int) -> np.ndarray:
    """C, with which a filter κ's mean square response to such images is κᵀCκ."""
    points = tap_positions(size, dimensions)
    return covariance(points, points)


def maps_grid_to_itself(matrices: np.ndarray) -> np.ndarray:
    return np.abs(matrices - np.round(matrices)).max(axis=(-2, -1), initial=0) < 1e-9


def tap_sources(size: int, matrix: np.ndarray) -> np.ndarray:
    """For a symmetry of the grid, the tap g⁻¹x that each tap x is copied from."""
    return tap_numbers(size, tap_positions(size, len(matrix)) @ np.round(matrix))


def tap_numbers(size: int, points: np.ndarray) -> np.ndarray:
    """The tap at each of these points of the grid."""
    return size ** np.arange(points.shape[1]) @ _indices(size, points)[::-1].round().astype(int)


class Orbits:
    """The taps, as sets that some symmetries of the grid move into each other."""

    def __init__(self, size: int, matrices: np.ndarray) -> None:
        sources = np.stack([tap_sources(size, matrix) for matrix in matrices])
        # Tap q is where matrices[moves[q]] takes firsts[of_tap[q]].
        self.moves = sources.argmin(axis=0)
        self.firsts, self.of_tap, self.sizes = np.unique(
            sources.min(axis=0), return_inverse=True, return_counts=True
        )
        self.radii = np.linalg.norm(tap_positions(size, matrices.shape[-1])[self.firsts], axis=1)
        self.by_radius = np.argsort(np.round(self.radii, 9), kind="stable")


def taps_inside(size: int, matrices: np.ndarray) -> np.ndarray:
    """The taps that stay within ±size/2 on each axis under every one of the matrices."""
    reach = np.abs(tap_positions(size, matrices.shape[-1]) @ matrices).max(axis=(0, 2), initial=0)
    return np.flatnonzero(reach <= size / 2 + 1e-9)


def _kriging(size: int, taps: np.ndarray, matrices: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    grid = tap_positions(size, matrices.shape[-1])
    moved = (grid[wanted] @ matrices.swapaxes(1, 2)).reshape(-1, grid.shape[1])
    transforms = np.linalg.solve(covariance(grid, grid), covariance(grid, moved))
    # A tap that lands on the grid is copied: spare it the solver's rounding.
    for column in np.flatnonzero(np.abs((moved - grid[0] + 0.5) % 1 - 0.5).max(axis=1) < 1e-9):
        transforms[:, column] = np.abs(grid - moved[column]).max(axis=1) < 1e-9
    return transforms.reshape(len(grid), len(matrices), len(wanted)).swapaxes(0, 1)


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
    grid, nodes = tap_positions(size, matrices.shape[-1]), np.arange(-1, size + 1)
    clamped = np.eye(size)[np.clip(nodes, 0, size - 1)]
    places = np.clip(_indices(size, grid[taps] @ matrices), 0, size - 1)
    transforms = np.zeros((len(matrices), len(grid), len(wanted)))
    transforms[:, taps] = 1
    for at, index in zip(places, np.unravel_index(wanted, (size,) * len(places)), strict=True):
        transforms[:, taps] *= (window(np.abs(at[:, :, None] - nodes)) @ clamped)[:, :, index]
    return transforms


# name → f(size, the taps that are kept, matrices g, the wanted ones among those taps)
# = each T_g, from the wanted taps to the whole grid: [matrices, taps, wanted].
INTERPOLATIONS: dict[str, Callable[[int, np.ndarray, np.ndarray, np.ndarray], np.ndarray]] = {
    "kriging": _kriging,
    "bilinear": partial(_sampled, _linear),
    "bicubic": partial(_sampled, _cubic),
    "nearest": partial(_sampled, _nearest),
}
