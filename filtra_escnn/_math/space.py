"""A space of filters, and how a group moves them. FILTRA builds every kernel from one."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .fields import Copy, tensor_copies, tensor_matrices
from .grid import Orbits, tap_covariance, tap_sources
from .group import Group, Irrep
from .planar_modes import Modes
from .volume_modes import VolumeModes, modes_of

CONSTANT_GAIN = 1.25  # What kriging has at 3×3.


class IrrepKernels(NamedTuple):
    """The equivariant kernels between two irreps, each of squared norm `out size`."""

    values: np.ndarray  # [kernels, orbits of taps, out size · in size], at each orbit's first tap
    radii: np.ndarray  # [kernels]
    is_plain: np.ndarray  # [kernels]: at radius 0, whether it is the identity and not a turn


def damping(filters: np.ndarray, usual: float) -> np.ndarray:
    """A symmetric matrix for the noise that combines these filters, [entries, taps, filters].

    It keeps their gain on white noise, and holds their gain on a constant image near the `usual`
    multiple of that. Interpolation blurs filters, which would amplify real images in each layer.
    """
    _, gains, directions = np.linalg.svd(filters.sum(axis=1), full_matrices=False)
    directions = directions[gains > gains[0] / 2]
    constant, white, limit = (gains**2).sum(), (filters**2).sum(), CONSTANT_GAIN * usual
    along = ((filters @ directions.T) ** 2).sum()
    if constant <= limit * white or len(directions) == filters.shape[2]:
        return np.eye(filters.shape[2])
    kept = limit * (white - along) / (constant - limit * along)
    damped = np.eye(filters.shape[2]) - (1 - kept**0.5) * directions.T @ directions
    return damped * np.sqrt(white / (white - (1 - kept) * along))


class FilterSpace(ABC):
    """T_g is kept in factors, T_hc = T_h T_c with T_h a permutation, so the grid stays exact."""

    def __init__(self, group: Group, size: int) -> None:
        self.group, self.size, self.area = group, size, size**group.dimensions
        self.orbits = Orbits(size, group.matrices[group.on_grid])
        self._kernels: dict[tuple[Irrep, Irrep], IrrepKernels] = {}

    @property
    @abstractmethod
    def per_coset(self) -> np.ndarray:
        """T_c of each basis filter, [cosets of H, taps, filters]. The first is the identity's."""

    @property
    @abstractmethod
    def radii(self) -> np.ndarray:
        """How far each basis filter lies from the centre."""

    @property
    @abstractmethod
    def start(self) -> np.ndarray:
        """The symmetric matrix that turns white noise into a fresh filter."""

    @abstractmethod
    def _find_kernels(self, copies: tuple[Copy, ...]) -> IrrepKernels:
        """The kernels, at any scale, whose entries transform as these irreps."""

    @cached_property
    def modes(self) -> Modes | VolumeModes:
        return modes_of(self.group, self.size)

    @property
    def narrow_span(self) -> np.ndarray | None:
        """Orthonormal filters that span all its kernels, [taps, filters], if they are far fewer."""
        return None

    @cached_property
    def covariance(self) -> np.ndarray:
        return tap_covariance(self.size, self.group.dimensions)

    @cached_property
    def norms(self) -> np.ndarray:
        """The root mean square length of each basis filter's transforms."""
        squares = np.einsum("cqp,cqp->p", self.per_coset, self.per_coset)
        return np.sqrt(squares / len(self.per_coset))

    @cached_property
    def sources(self) -> np.ndarray:
        """(T_g κ)[q] is entry sources[g, q] of the flattened `per_coset @ κ`."""
        group = self.group
        sources = np.empty((group.order, self.area), dtype=np.int64)
        starts = np.arange(len(group.cosets))[:, None] * self.area
        for h in group.on_grid:
            moved = tap_sources(self.size, group.matrices[h])
            sources[group.product[h, group.cosets]] = starts + moved
        return sources

    def gram(self, metric: np.ndarray | None = None) -> np.ndarray:
        """The mean of T_gᵀ metric T_g, for a metric that the grid's symmetries keep."""
        weighted = self.per_coset if metric is None else metric @ self.per_coset
        return np.tensordot(self.per_coset, weighted, axes=([0, 1], [0, 1])) / len(weighted)

    def kernels(self, source: Irrep, target: Irrep) -> IrrepKernels:
        if (source, target) not in self._kernels:
            found = self._find_kernels(tensor_copies(self.group, target, source))
            squares = np.einsum("nqe,nqe->nq", found.values, found.values) @ self.orbits.sizes
            found.values[:] *= np.sqrt(self.group.irrep_size(target) / squares)[:, None, None]
            self._kernels[source, target] = found
        return self._kernels[source, target]

    def kernels_at(self, source: Irrep, target: Irrep, taps: np.ndarray) -> np.ndarray:
        """The values of those kernels at any taps: [kernels, taps, out size, in size]."""
        values = self.kernels(source, target).values[:, self.orbits.of_tap[taps]]
        moves = self.orbits.moves[taps]
        # How K → ψ_out(g) K ψ_in(g)⁻¹ moves the entries of K.
        on_entries = tensor_matrices(self.group, target, source)[self.group.on_grid]
        for move in np.unique(moves[moves > 0]):
            values[:, moves == move] = values[:, moves == move] @ on_entries[move].T
        return values.reshape(*values.shape[:2], *map(self.group.irrep_size, (target, source)))


class SmoothFilters(FilterSpace):
    """The span of the modes, on which T is an exact representation of the whole group."""

    @cached_property
    def _transformed(self) -> tuple[np.ndarray, np.ndarray]:
        return self.modes.transformed(self.group.cosets)

    @property
    def per_coset(self) -> np.ndarray:
        return self._transformed[0]

    @property
    def radii(self) -> np.ndarray:
        return self._transformed[1]

    @property
    def start(self) -> np.ndarray:
        return np.diag(1 / self.norms)

    @property
    def narrow_span(self) -> np.ndarray | None:
        # The plane's modes fill most of their square, and are found only as they are needed.
        if isinstance(self.modes, Modes) or 2 * len(self.radii) > self.area:
            return None
        return np.linalg.qr(self.per_coset[0])[0]

    def _find_kernels(self, copies: tuple[Copy, ...]) -> IrrepKernels:
        found = []
        for copy in copies:
            filters, radii = self.modes.of_irrep(copy.irrep)
            values = filters[:, :, self.orbits.firsts].swapaxes(1, 2) @ copy.columns.T
            found.append((values, radii, np.abs(values[:, :, 0]).max(axis=1) > 1e-6))
        return IrrepKernels(*map(np.concatenate, zip(*found, strict=True)))
