"""Blocks with a regular side: the rotations and reflections of a few free filters."""

from collections import Counter

import numpy as np
import torch

from .._math.fields import Fields
from .._math.grid import matern
from .._math.kernels import Directions
from .._math.transforms import FilterTransforms
from .block import Block, Element, table_like
from .constants import Constants


def start_covariance(transforms: FilterTransforms) -> np.ndarray:
    """The covariance of a fresh filter's taps: as smooth as rotating it needs, and no smoother.

    Smooth filters rotate better, but they amplify real images, which are smooth too. (Smoothing
    the basis itself, and not just the start, costs accuracy.)
    """
    if len(transforms.per_coset) == 1:
        return np.eye(len(transforms.taps))
    length = 1.5 if transforms.size <= 3 else 0.8
    return matern(transforms.positions, transforms.positions, length)


class RotatedBlock(Block):
    def __init__(
        self,
        transforms: FilterTransforms,
        source: Fields,
        target: Fields,
        directions: Directions,
        gain: float,
    ) -> None:
        taps = range(len(transforms.taps))
        elements = [Element(link, tap) for link in directions.links for tap in taps]
        super().__init__(transforms, source, target, elements)
        self.directions = directions
        # κ = weights · scales, [filters, taps].
        self.scales = self.gains(gain).reshape(-1, len(taps)) / transforms.tap_norms

    @property
    def shape(self) -> tuple[int, int, int, int]:
        filters, taps = self.scales.shape
        return len(self.target.channels), filters, len(self.source.channels), taps

    def smooth_start(self, noise: torch.Tensor) -> torch.Tensor:
        transforms, (vectors, links) = self.transforms, self.directions
        covariance = start_covariance(transforms)
        sharing = Counter(link.out_copy for link in links)
        variances = np.array([1 / sharing[link.out_copy] for link in links])
        energy = variances @ (vectors**2).sum(axis=1) * transforms.group.order
        energy *= (transforms.gram() * covariance).sum()
        smooth = noise @ table_like(np.linalg.cholesky(covariance).T, noise)
        deviations = np.sqrt(variances / energy)[:, None] / self.scales
        return smooth.mul_(table_like(deviations[:, None], noise))


class RegularBlock(RotatedBlock):
    """Regular → regular: K[g, g'] = T_g κ[g⁻¹g'], in two small products and one gather."""

    def __init__(
        self, transforms: FilterTransforms, source: Fields, target: Fields, directions: Directions
    ) -> None:
        super().__init__(transforms, source, target, directions, gain=1.0)
        group = transforms.group
        per_filter = len(group.cosets) * self.area
        in_fields = len(source.channels)
        relative = group.product[group.inverse] * in_fields * per_filter
        sources = relative[:, :, None] + transforms.sources[:, None, :]
        sources = sources.reshape(group.order, 1, -1)
        self.interpolates = len(group.cosets) > 1
        self.constants = Constants(
            fourier=directions.vectors.T,
            rotate=(transforms.per_coset / transforms.tap_norms).reshape(per_filter, -1).T,
            sources=sources,
            coset_sources=sources[group.cosets],
            field_starts=np.arange(in_fields)[:, None] * per_filter,
        )

    def expand(self, weights: torch.Tensor) -> torch.Tensor:
        return self._rows(weights, "sources")

    def coset_rows(self, weights: torch.Tensor) -> torch.Tensor:
        """One row for each coset of H in each output field. The others are permutations."""
        return self._rows(weights, "coset_sources")

    def _rows(self, weights: torch.Tensor, sources: str) -> torch.Tensor:
        constants = self.constants.like(weights)
        out_fields, _, in_fields, _ = weights.shape
        filters = torch.bmm(constants["fourier"].expand(out_fields, -1, -1), weights.flatten(2))
        if self.interpolates:
            filters = filters.view(-1, weights.shape[3]) @ constants["rotate"]
        # The sum is formed anew each time: kept, it would outweigh the weights of a large kernel.
        index = (constants[sources] + constants["field_starts"]).view(1, -1)
        rows = filters.view(out_fields, -1).gather(1, index.expand(out_fields, -1))
        return rows.view(-1, in_fields * self.in_size, self.area)

    def solve(self, products: torch.Tensor) -> torch.Tensor:
        # The directions are orthogonal, so one Gram matrix of taps serves all the filters.
        transforms = self.transforms
        gram = transforms.gram() / np.outer(transforms.tap_norms, transforms.tap_norms)
        lengths = (self.directions.vectors**2).sum(axis=1, keepdims=True) * transforms.group.order
        per_filter = products.reshape(len(products), *self.scales.shape)
        return (
            per_filter @ table_like(np.linalg.inv(gram), products) / table_like(lengths, products)
        )


class OneSidedBlock(RotatedBlock):
    """Any field → regular, K[g] = (T_g κ) ρ(g)⁻¹, or regular → any field, K[:, g] = ρ(g) T_g κ."""

    def __init__(
        self,
        transforms: FilterTransforms,
        source: Fields,
        target: Fields,
        directions: Directions,
        gain: float,
    ) -> None:
        super().__init__(transforms, source, target, directions, gain)
        if source.kind.matrices is not None:
            turned = directions.vectors @ source.kind.matrices[transforms.group.inverse]
            self.contraction = "ofigq,gfc->ogicq"
        else:
            turned = np.einsum("gcd,fd->gfc", np.asarray(target.kind.matrices), directions.vectors)
            self.contraction = "ofigq,gfc->ocigq"
        self.constants = Constants(
            scales=self.scales[:, None],
            rotate=transforms.per_coset.reshape(-1, len(transforms.taps)).T,
            sources=transforms.sources.reshape(1, -1),
            turned=turned,
        )

    def expand(self, weights: torch.Tensor) -> torch.Tensor:
        constants = self.constants.like(weights)
        out_fields, filters, in_fields, _ = weights.shape
        per_coset = (weights * constants["scales"]).flatten(0, 2) @ constants["rotate"]
        rotated = per_coset.gather(1, constants["sources"].expand(per_coset.shape[0], -1))
        rotated = rotated.view(out_fields, filters, in_fields, -1, self.area)
        kernel = torch.einsum(self.contraction, rotated, constants["turned"])
        return kernel.reshape(out_fields * self.out_size, in_fields * self.in_size, self.area)
