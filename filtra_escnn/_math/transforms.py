"""A group's action on k×k filters, kept in factors: T_hc = T_h T_c with T_h a permutation."""

from functools import lru_cache

import numpy as np

from .grid import INTERPOLATIONS, tap_positions, tap_sources, taps_inside
from .group import PlanarGroup


class FilterTransforms:
    """T_g for every element g. Equivariance on the grid is exact whatever the interpolation."""

    def __init__(self, group: PlanarGroup, size: int, interpolation: str) -> None:
        self.group, self.size = group, size
        self.taps = taps_inside(size, group.matrices)
        self.positions = tap_positions(size)[self.taps]
        self.radii = np.sqrt((self.positions**2).sum(axis=1))

        # [cosets, size², taps]; the first coset is the identity's.
        self.per_coset = np.empty((len(group.cosets), size * size, len(self.taps)))
        self.per_coset[0] = np.eye(size * size)[:, self.taps]
        for position, element in enumerate(group.cosets[1:], start=1):
            self.per_coset[position] = INTERPOLATIONS[interpolation](
                size, self.taps, group.matrices[element]
            )
        # The root mean square length of a unit tap's transforms.
        self.tap_norms = np.sqrt(
            np.einsum("cqp,cqp->p", self.per_coset, self.per_coset) / len(group.cosets)
        )

        # (T_g κ)[q] is entry sources[g, q] of the flattened per_coset @ κ.
        self.sources = np.empty((group.order, size * size), dtype=np.int64)
        starts = np.arange(len(group.cosets))[:, None] * size * size
        for h in group.on_grid:
            self.sources[group.product[h, group.cosets]] = starts + tap_sources(
                size, group.matrices[h]
            )

    def gram(self) -> np.ndarray:
        """The mean of T_gᵀT_g over the group, [taps, taps]."""
        stacked = self.per_coset.reshape(-1, len(self.taps))
        return stacked.T @ stacked / len(self.per_coset)


filter_transforms = lru_cache(maxsize=16)(FilterTransforms)
