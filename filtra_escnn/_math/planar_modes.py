"""The modes: the filters on a grid that can be rotated almost without error.

With C the covariance of typical images between taps, and C_g that between taps and turned taps,
the solutions of mean_g (ψ(g) ⊗ C_g) v = λ (1 ⊗ C) v with λ near 1 transform by the irrep ψ.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .grid import Orbits, covariance, tap_positions
from .group import Irrep, fixed_basis, group_mean
from .planar import PlanarGroup, planar_group

PURITY = 0.9


class Waves(NamedTuple):
    """Complex filters of unit norm, with v(R_θ x) = e^(i·frequency·θ) v(x) and v(mx) = v̄(x)."""

    frequency: int
    filters: np.ndarray  # [modes, k²]
    radii: np.ndarray  # [modes]: of the tap that each was projected from


class Modes:
    """A planar group's modes. They are found under D_L, which holds it and the grid's symmetry.

    That makes the problem eight times smaller, and the modes of a subgroup of D_L are the same.
    Where L would be very large, or no D_L has the group's mirror, they are those of O(2).
    """

    def __init__(self, group: PlanarGroup, size: int) -> None:
        self.group, self.size, self.axis = group, size, group.mirror_axis or 0.0
        rotations, many = math.lcm(group.rotations, 4), 4 * size + 32
        if rotations <= many and abs(math.remainder(self.axis * rotations / math.pi, 1)) < 1e-9:
            self.frequencies = range(rotations // 2 + 1)
        else:
            rotations, self.frequencies = many, range(2 * size + 1)
        self._ambient = planar_group(rotations, 0.0)
        self._orbits = Orbits(size, self._ambient.matrices[self._ambient.on_grid])
        self._found: dict[int, Waves] = {}

    def of_frequency(self, frequency: int) -> Waves:
        if frequency not in self._found:
            self._found[frequency] = self._solve(frequency)
        return self._found[frequency]

    def of_irrep(self, irrep: Irrep) -> tuple[np.ndarray, np.ndarray]:
        """Unit filters with K(gx) = ψ(g) K(x), [modes, irrep size, k²], and their radii."""
        (j, k), rotations = irrep, self.group.rotations
        factors = [1j**j] if self.group.has_mirror else [1, 1j]
        is_scalar = self.group.irrep_size(irrep) == 1
        filters, radii = [np.empty((0, self.size**2))], [np.empty(0)]
        for frequency in self.frequencies:
            for sign in (1,) if is_scalar else (1, -1):
                if (sign * frequency - k) % rotations == 0:
                    waves = self.of_frequency(frequency)
                    signed = waves.filters if sign > 0 else waves.filters.conj()
                    filters += [factor * signed for factor in factors]
                    radii += [waves.radii] * len(factors)
        found = np.concatenate(filters)
        parts = np.stack([found.real] if is_scalar else [found.real, found.imag], axis=1)
        norms = np.linalg.norm(parts, axis=(1, 2))
        kept = norms > 1e-3  # Where a frequency is its own negative, a mode is real or imaginary.
        return parts[kept] / norms[kept, None, None], np.concatenate(radii)[kept]

    def transformed(self, elements: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """T_g of a real basis of all the modes, [elements, k², modes], and their radii."""
        angles = self.group.angles[elements, None, None]
        mirrored = self.group.mirrored[elements, None, None]
        filters, radii = [], []
        for frequency, found, found_radii in map(self.of_frequency, self.frequencies):
            turned = np.exp(-1j * frequency * angles) * found.T
            turned = np.where(mirrored, turned.conj(), turned)
            for part in np.real, np.imag:
                kept = np.linalg.norm(part(found), axis=1) > 1e-3
                filters.append(part(turned)[:, :, kept])
                radii.append(found_radii[kept])
        return np.concatenate(filters, axis=2), np.concatenate(radii)

    @cached_property
    def _covariances(self) -> np.ndarray:
        """C_g between the first taps of the orbits, [elements of D_L, orbits, orbits]."""
        points = tap_positions(self.size, 2)[self._orbits.firsts]
        return np.stack([covariance(points, points @ g.T) for g in self._ambient.matrices])

    def _solve(self, frequency: int) -> Waves:
        ambient, orbits = self._ambient, self._orbits
        psi = ambient.turns(frequency * ambient.angles)
        on_grid = self._covariances[ambient.on_grid]
        # A filter is given by its values on the first taps. A tap that a symmetry fixes allows only
        # some values: the others are added to C, so that they get λ = 0.
        root_sizes = np.repeat(np.sqrt(orbits.sizes), 2)
        allowed = group_mean(psi[ambient.on_grid], on_grid > 1 - 1e-9) * root_sizes**2
        metric = group_mean(psi[ambient.on_grid], on_grid) + np.eye(len(allowed)) - allowed
        whiten = np.linalg.inv(np.linalg.cholesky(metric))
        purities, vectors = np.linalg.eigh(whiten @ group_mean(psi, self._covariances) @ whiten.T)
        solutions = allowed @ whiten.T @ vectors[:, purities > PURITY]
        span = np.linalg.qr(solutions / root_sizes[:, None])[0]

        order = (2 * orbits.by_radius[:, None] + np.arange(2)).ravel()
        values, pivots = fixed_basis(span, order)
        values = values / root_sizes
        phases = np.exp(1j * frequency * ambient.angles[ambient.on_grid][orbits.moves])
        mirrored = ambient.mirrored[ambient.on_grid][orbits.moves]
        filters = values[:, 0::2][:, orbits.of_tap] + 0j
        filters.imag = values[:, 1::2][:, orbits.of_tap] * (1 - 2 * mirrored)
        filters *= phases * np.exp(-1j * frequency * self.axis)
        return Waves(frequency, filters, orbits.radii[pivots // 2])
