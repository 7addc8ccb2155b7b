"""The modes of a volume: the plane's in each slice, or those of O(3).

A group that keeps one of the grid's axes has the first kind, and any other group the second.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from .cube import cube_matrices
from .fields import find_copies
from .grid import covariance_at, tap_covariance, tap_numbers, tap_positions, tap_sources
from .group import Group, Irrep, fixed_basis
from .planar import PlanarGroup, planar_group, rotation
from .planar_modes import PURITY, Modes
from .sphere import harmonics, wigner

NODES = 64  # Of the one integral over an angle. More would change only the rounding.


class Family(NamedTuple):
    """Modes that transform alike, by a representation that may be reducible: Φ(gx) = ρ(g) Φ(x)."""

    filters: np.ndarray  # [modes, size of ρ, taps]. Some components may be zero.
    radii: np.ndarray  # [modes]
    matrices: np.ndarray  # [order, size of ρ, size of ρ]


class VolumeModes:
    """It answers as `Modes` does."""

    def __init__(self, group: Group, size: int) -> None:
        self.group, self.size = group, size
        kept = np.abs(np.abs(group.matrices) - np.eye(3)).max(axis=(0, 1)) < 1e-9
        if kept.any():
            self._families = list(_in_slices(group, size, np.flatnonzero(kept)[-1]))
        else:
            self._families = [
                Family(filters, radii, wigner(degree, group.matrices))
                for degree, (filters, radii) in enumerate(sphere_modes(size))
            ]

    def of_irrep(self, irrep: Irrep) -> tuple[np.ndarray, np.ndarray]:
        if irrep not in self._by_irrep:
            return np.empty((0, self.group.irrep_size(irrep), self.size**3)), np.empty(0)
        filters, radii = map(np.concatenate, zip(*self._by_irrep[irrep], strict=True))
        norms = np.linalg.norm(filters, axis=(1, 2))
        kept = norms > 1e-3
        return filters[kept] / norms[kept, None, None], radii[kept]

    @cached_property
    def _by_irrep(self) -> dict[Irrep, list[tuple[np.ndarray, np.ndarray]]]:
        found = defaultdict(list)
        for filters, radii, matrices in self._families:
            for copy in find_copies(self.group, matrices):
                for factor in self.group.commutant(copy.irrep):
                    found[copy.irrep].append((factor @ copy.rows @ filters, radii))
        return found

    def transformed(self, elements: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        moved, radii = [], []
        for family in self._families:
            components, modes = np.nonzero(np.linalg.norm(family.filters, axis=2).T > 1e-3)
            factors = family.matrices[elements][:, :, components]
            moved.append(np.einsum("gbn,nbq->gqn", factors, family.filters[modes]))
            radii.append(family.radii[modes])
        return np.concatenate(moved, axis=2), np.concatenate(radii)


def modes_of(group: Group, size: int) -> Modes | VolumeModes:
    return Modes(group, size) if isinstance(group, PlanarGroup) else VolumeModes(group, size)


def _in_slices(group: Group, size: int, axis: int) -> Iterator[Family]:
    """Each planar mode, in each two slices at one distance from the middle: even, and then odd."""
    across = np.delete(np.arange(3), axis)
    blocks, flips = group.matrices[:, across][:, :, across], group.matrices[:, axis, axis].round()
    signs, angles = np.linalg.det(blocks).round(), np.arctan2(blocks[:, 1, 0], blocks[:, 0, 0])
    unmoved = np.abs(blocks - np.eye(2)).max(axis=(1, 2)) < 1e-9
    # The margin keeps rounding from turning an axis at 0 into one at π.
    mirrors = (angles[signs < 0] / 2 + 1e-6) % math.pi - 1e-6
    mirror = round(float(mirrors[0]), 14) if len(mirrors) else None
    planar = Modes(planar_group(int((signs > 0).sum() // unmoved.sum()), mirror), size)
    angles -= 2 * planar.axis * (signs < 0)

    points = tap_positions(size, 3)
    in_slice, heights = tap_numbers(size, points[:, across]), points[:, axis]
    for frequency, waves, radii in map(planar.of_frequency, planar.frequencies):
        matrices = rotation(frequency * angles)
        matrices[:, :, 1] *= signs[:, None]
        parts = np.stack([waves.real, waves.imag], axis=1)[:, :, in_slice]
        for parity in (0, 1) if len(waves) else ():
            distances = np.unique(heights[heights >= parity / 2])
            profiles = (np.abs(heights) == distances[:, None]) * np.sign(heights) ** parity
            filters = (profiles[:, None, None] * parts).reshape(-1, 2, len(points))
            yield Family(
                filters / np.linalg.norm(filters, axis=(1, 2), keepdims=True),
                np.hypot.outer(distances, radii).ravel(),
                matrices * flips[:, None, None] ** parity,
            )


@lru_cache(maxsize=16)
def sphere_modes(size: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The modes of O(3) and their radii, by degree, up to the first degree that has none."""
    points, cube = tap_positions(size, 3), cube_matrices(with_inversion=True)
    radii = np.linalg.norm(points, axis=1)
    sources = np.stack([tap_sources(size, matrix) for matrix in cube])
    by_radius = np.argsort(radii.round(9), kind="stable")
    found = []
    for degree in itertools.count():
        purities, solutions = purities_of(size, degree)
        if purities.max() <= PURITY:
            break
        span = np.linalg.qr(solutions[:, purities > PURITY])[0]
        order = by_radius[:, None] + len(points) * np.arange(2 * degree + 1)
        vectors, pivots = fixed_basis(span, order.ravel())
        filters = vectors.reshape(len(vectors), -1, len(points))
        # The mean over the cube takes away the solver's rounding, so that the grid is exact.
        moved = wigner(degree, cube) @ filters[:, :, sources].swapaxes(1, 2)
        found.append((moved.mean(axis=1), radii[pivots % len(points)]))
    return found


def purities_of(size: int, degree: int) -> tuple[np.ndarray, np.ndarray]:
    """The eigenproblem's λ that may be above 0, and its solutions [components · taps, those].

    The mean of ψ(g) ⊗ C_g has the entries Y_a(x) c(‖x‖, ‖y‖) Y_b(y), where Y are the harmonics and
    c is the covariance's part of this degree between two spheres. So it has a low rank.
    """
    points = tap_positions(size, 3)
    squares, sphere = np.unique((points**2).sum(axis=1), return_inverse=True)
    radii = np.sqrt(squares)
    nodes, weights = legendre.leggauss(NODES)
    half_sines = (nodes + 1) / 2  # In these, the distance is smooth even between equal spheres.
    chords = 4 * np.multiply.outer(np.outer(radii, radii), half_sines**2)
    zonal = legendre.legval(1 - 2 * half_sines**2, np.eye(degree + 1)[degree])
    between = covariance_at(np.subtract.outer(radii, radii)[:, :, None] ** 2 + chords)
    between = between @ (zonal * half_sines * weights)

    # The centre has no direction, and needs none: `between` is 0 there, except at degree 0.
    angular = harmonics(degree, points / np.maximum(radii[sphere], 0.5)[:, None])
    whiten = _whitening(size)
    white = whiten @ (angular.T[:, :, None] * np.eye(len(radii))[sphere])
    frame, coordinates = np.linalg.qr(white.reshape(-1, len(radii)))
    purities, vectors = np.linalg.eigh(coordinates @ between @ coordinates.T)
    solutions = whiten.T @ (frame @ vectors).reshape(-1, len(points), len(purities))
    return purities, solutions.reshape(-1, len(purities))


@lru_cache(maxsize=1)
def _whitening(size: int) -> np.ndarray:
    return np.linalg.inv(np.linalg.cholesky(tap_covariance(size, 3)))
