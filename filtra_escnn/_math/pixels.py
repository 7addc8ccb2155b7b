"""Filters with one weight for each tap, rotated by interpolation, as in the paper."""

from functools import cached_property

import numpy as np

from .fields import Copy
from .grid import INTERPOLATIONS, tap_positions, taps_inside
from .group import Group, Irrep, group_mean, orthonormal
from .space import FilterSpace, IrrepKernels, damping

# Off the grid one mean is not a projection: it leaves interpolation residue that looks like a
# basis element and is not equivariant. Squaring the mean this many times makes the residue fade.
SQUARINGS = 3
NEW_KERNEL_DISTANCE = 0.01


class PixelFilters(FilterSpace):
    """The basis filters are the taps that stay inside the square under the whole group."""

    def __init__(self, group: Group, size: int, interpolation: str) -> None:
        super().__init__(group, size)
        self.interpolation = interpolation
        self.taps = taps_inside(size, group.matrices)
        # Taps that a symmetry of the grid relates give the same kernels: average the first only.
        by_radius = self.orbits.by_radius
        self._starts = by_radius[np.isin(self.orbits.firsts[by_radius], self.taps)]
        self._means: dict[Irrep, np.ndarray] = {}

    @cached_property
    def per_coset(self) -> np.ndarray:
        return self._transforms(self.taps)

    @property
    def radii(self) -> np.ndarray:
        return np.linalg.norm(tap_positions(self.size, self.group.dimensions)[self.taps], axis=1)

    @cached_property
    def start(self) -> np.ndarray:
        """Onto the span of the modes. Those rotate well, and are as white as that allows."""
        if len(self.group.cosets) == 1:
            return np.eye(len(self.taps))
        modes = self.modes.transformed(self.group.cosets[:1])[0][0]
        # The modes may fill the whole square: take the nearest response from the taps inside.
        metric = self.covariance[self.taps]
        inside = np.linalg.solve(metric[:, self.taps], metric @ modes)
        span = np.linalg.qr(inside)[0]
        return span @ damping(self.per_coset @ span, 1.0) @ span.T

    def _transforms(self, wanted: np.ndarray) -> np.ndarray:
        unmoved = (np.arange(self.area)[:, None] == wanted)[None].astype(np.float64)
        if len(self.group.cosets) == 1:
            return unmoved
        matrices = self.group.matrices[self.group.cosets[1:]]
        moved = INTERPOLATIONS[self.interpolation](self.size, self.taps, matrices, wanted)
        return np.concatenate([unmoved, moved])

    @cached_property
    def _between_firsts(self) -> np.ndarray:
        """T_g from the taps that are averaged to each orbit's first: [order, orbits, starts]."""
        firsts = self.orbits.firsts
        transforms = self._transforms(firsts[self._starts])
        return transforms.reshape(-1, len(self._starts))[self.sources[:, firsts]]

    def _repeated_mean(self, irrep: Irrep) -> np.ndarray:
        """κ → mean_g ψ(g) T_g κ, eight times over: [orbits, irrep size, starts, irrep size]."""
        if irrep not in self._means:
            size = self.group.irrep_size(irrep)
            mean = group_mean(self.group.irrep(irrep), self._between_firsts)
            # After one mean, each tap stands for its whole orbit.
            rows = (self._starts[:, None] * size + np.arange(size)).ravel()
            counts = np.repeat(self.orbits.sizes[self._starts], size)[:, None]
            for _ in range(SQUARINGS if len(self.group.cosets) > 1 else 0):
                mean = mean @ (mean[rows] * counts)
            self._means[irrep] = mean.reshape(-1, size, len(self._starts), size)
        return self._means[irrep]

    def _find_kernels(self, copies: tuple[Copy, ...]) -> IrrepKernels:
        """Average each entry of each unit tap, in order of radius, and keep what is new."""
        entries, orbits = len(copies[0].columns), len(self.orbits.sizes)
        means = [self._repeated_mean(copy.irrep) for copy in copies]
        per_copy = [mean @ copy.rows for mean, copy in zip(means, copies, strict=True)]
        candidates = np.concatenate(per_copy, axis=1).reshape(orbits * entries, -1).T
        weighted = candidates * np.repeat(np.sqrt(self.orbits.sizes), entries)
        kept = orthonormal(weighted, NEW_KERNEL_DISTANCE)[1]
        columns = np.concatenate([copy.columns for copy in copies], axis=1)
        values = (candidates[kept].reshape(-1, entries) @ columns.T).reshape(-1, orbits, entries)
        starts, entry = np.divmod(kept, entries)
        return IrrepKernels(values, self.orbits.radii[self._starts[starts]], entry == 0)
