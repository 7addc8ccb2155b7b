"""Blocks with a regular side: the rotations and reflections of a few free filters."""

from collections import Counter

import numpy as np
import torch
from torch import Tensor

from .._math.fields import Fields
from .._math.kernels import Directions
from .._math.space import FilterSpace
from .block import TABLE_SIZE, Block
from .constants import table_like

# Above this many multiplications for each entry of the filter, the factors are quicker.
TABLE_COST = 256


class RotatedBlock(Block):
    """Any field → regular, K[g] = (T_g κ) ρ(g)⁻¹, or regular → any field, K[:, g] = ρ(g) T_g κ."""

    def __init__(
        self, space: FilterSpace, source: Fields, target: Fields, along: Directions, gain: float
    ) -> None:
        self.directions = along
        links = [link for link in along.links for _ in range(len(space.radii))]
        radii = np.tile(space.radii, len(along.links))
        self.into_regular = target.kind.is_regular
        super().__init__(space, source, target, len(along.links), links, radii, gain)

    @property
    def scales(self) -> np.ndarray:
        """κ = weights · scales, [filters, basis filters]."""
        return self.gains.reshape(self.shape[1], -1) / self.space.norms

    def _turned(self) -> np.ndarray:
        """The directions under each element: [order, filters, size of the other field]."""
        group, vectors = self.space.group, self.directions.vectors
        if self.into_regular:
            return vectors @ self.source.kind.at(group, group.inverse)
        return vectors @ self.target.kind.at(group, np.arange(group.order)).swapaxes(1, 2)

    def _prefers_table(self) -> bool:
        return len(self.links) <= TABLE_COST and self.table_size <= TABLE_SIZE

    def _elements(self) -> np.ndarray:
        space = self.space
        moved = space.per_coset.reshape(-1, self.shape[3])[space.sources]
        formula = "gqt,gfc,ft->ftq" + ("gc" if self.into_regular else "cg")
        elements = np.einsum(formula, moved, self._turned(), self.scales)
        return elements.reshape(-1, self.area, self.out_size, self.in_size)

    def _factors(self) -> dict[str, np.ndarray]:
        return {
            "scales": self.scales[:, None],
            "rotate": self.space.per_coset.reshape(-1, self.shape[3]).T,
            "sources": self.space.sources.reshape(1, -1),
            "turned": self._turned(),
        }

    def _expand_factors(self, weights: Tensor, factors: dict[str, Tensor]) -> Tensor:
        out_fields, filters, in_fields, _ = weights.shape
        per_coset = (weights * factors["scales"]).flatten(0, 2) @ factors["rotate"]
        rotated = per_coset.gather(1, factors["sources"].expand(per_coset.shape[0], -1))
        rotated = rotated.view(out_fields, filters, in_fields, -1, self.area)
        formula = "ofigq,gfc->" + ("ogicq" if self.into_regular else "ocigq")
        kernel = torch.einsum(formula, rotated, factors["turned"])
        return kernel.reshape(out_fields * self.out_size, in_fields * self.in_size, self.area)

    def start(self, noise: Tensor) -> Tensor:
        space, (vectors, links) = self.space, self.directions
        sharing = Counter(link.out_copy for link in links)
        variances = np.array([1 / sharing[link.out_copy] for link in links])
        energy = variances @ (vectors**2).sum(axis=1) * space.group.order
        energy *= ((space.per_coset @ space.start) ** 2).sum() / len(space.per_coset)
        deviations = np.sqrt(variances / energy)[:, None] / self.scales
        return (noise @ table_like(space.start, noise)).mul_(table_like(deviations[:, None], noise))

    def fit_first_rows(self, rows: Tensor, metric: Tensor) -> Tensor:
        """Like `fit`, for the identity's rows alone, which are κ itself."""
        filters = self.space.per_coset[0]
        weighted = metric.numpy() @ filters
        on_taps = np.linalg.solve(filters.T @ weighted, weighted.T)
        on_channels = np.linalg.pinv(self.directions.vectors)
        fields = rows.unflatten(1, (-1, self.in_size)) @ table_like(on_taps.T, rows)
        weights = torch.einsum("oict,cf->ofit", fields, table_like(on_channels, rows))
        return weights / table_like(self.scales[:, None], rows)


class RegularBlock(RotatedBlock):
    """Regular → regular: K[g, g'] = T_g κ[g⁻¹g'], in one or two small products and a gather."""

    def _prefers_table(self) -> bool:
        return False

    def _factors(self) -> dict[str, np.ndarray]:
        space, group, in_fields = self.space, self.space.group, self.shape[2]
        rotate = space.per_coset / space.norms
        # It has nothing to do if the whole group lies on the grid, or the filter has one tap.
        is_square = self.shape[3] == self.area
        self.interpolates = not (is_square and np.abs(rotate - np.eye(self.area)).max() < 1e-14)
        per_filter = len(rotate) * self.area if self.interpolates else self.area
        relative = group.product[group.inverse][:, :, None] * in_fields * per_filter
        index = self._index(relative + space.sources[:, None] % per_filter, per_filter)
        return index | {
            "fourier": self.directions.vectors.T,
            "rotate": rotate.reshape(-1, self.shape[3]).T,
            "coset_sources": index["sources"][group.cosets],
        }

    def _expand_factors(
        self, weights: Tensor, factors: dict[str, Tensor], sources: str = "sources"
    ) -> Tensor:
        out_fields = weights.shape[0]
        filters = torch.bmm(factors["fourier"].expand(out_fields, -1, -1), weights.flatten(2))
        if self.interpolates:
            filters = filters.view(-1, weights.shape[3]) @ factors["rotate"]
        return self._gather(filters, factors, sources, out_fields, self.shape[2])

    def first_rows(self, weights: Tensor, of_cosets: bool) -> Tensor:
        """Each output field's row for the identity, or for the first element of each coset of H."""
        factors = self.constants.like(weights)
        if of_cosets:
            return self._expand_factors(weights, factors, "coset_sources")
        filters = torch.bmm(factors["fourier"].expand(len(weights), -1, -1), weights.flatten(2))
        by_field = filters.view(len(weights), self.in_size, weights.shape[2], -1).transpose(1, 2)
        return by_field.flatten(1, 2) @ factors["rotate"].narrow(1, 0, self.area)

    def _solve(self, products: Tensor, metric: Tensor) -> Tensor:
        # The directions are orthogonal, so one Gram matrix serves all the filters.
        space = self.space
        gram = space.gram(metric.numpy()) / np.outer(space.norms, space.norms)
        lengths = (self.directions.vectors**2).sum(axis=1, keepdims=True) * space.group.order
        per_filter = products.reshape(len(products), self.shape[1], -1)
        solution = torch.linalg.solve(table_like(gram, products), per_filter.flatten(0, 1).T).T
        return solution.reshape(per_filter.shape) / table_like(lengths, products)
