"""What the blocks of a filter have in common. A block joins all the fields of two kinds."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from .._math.fields import Fields
from .._math.grid import Orbits
from .._math.kernels import Link
from .._math.space import FilterSpace
from .constants import Constants

# In multiplications, for each entry of the filter.
COPY_COST, GATHER_COST = 10, 14


class Block(ABC):
    """Its weights are a tensor of `shape`: [output fields, filters, input fields, elements].

    It expands them through a table of the basis where that is small, and otherwise in factors.
    """

    def __init__(
        self,
        space: FilterSpace,
        source: Fields,
        target: Fields,
        filters: int,
        links: list[Link],
        radii: np.ndarray,
        gain: float,
    ) -> None:
        self.space, self.source, self.target = space, source, target
        self.links, self.radii = links, radii  # Of one pair of fields, filter by filter.
        self.in_size, self.out_size, self.area = source.kind.size, target.kind.size, space.area
        self.shape = len(target.channels), filters, len(source.channels), len(links) // filters
        # The identity at the centre keeps a gain of 1, so that an orthogonal start is orthogonal.
        is_identity = np.array([link.in_irrep == link.out_irrep for link in links]) & (radii == 0)
        self.gains = np.where(is_identity & (self.area > 1), 1.0, gain)
        self.has_table = self._prefers_table()
        self.constants = Constants(**(self._table() if self.has_table else self._factors()))

    @abstractmethod
    def _prefers_table(self) -> bool: ...

    @abstractmethod
    def _elements_at(self, taps: np.ndarray) -> np.ndarray:
        """The basis for one pair of fields: [elements, taps, out size, in size]."""

    @abstractmethod
    def _factors(self) -> dict[str, np.ndarray]: ...

    @abstractmethod
    def _expand_factors(self, weights: Tensor, factors: dict[str, Tensor]) -> Tensor: ...

    @abstractmethod
    def start(self, noise: Tensor) -> Tensor:
        """Weights from unit noise. The kernel of each pair of fields has mean square norm 1."""

    def expand(self, weights: Tensor) -> Tensor:
        """The block's part of the filter, [output channels, input channels, taps]."""
        constants = self.constants.like(weights)
        if not self.has_table:
            return self._expand_factors(weights, constants)
        out_fields, filters, in_fields, per_filter = weights.shape
        by_pair = weights.transpose(1, 2) if filters > 1 else weights
        values = by_pair.reshape(-1, filters * per_filter) @ constants["table"]
        if "sources" not in constants:
            kernel = values.view(out_fields, in_fields, self.out_size, -1).transpose(1, 2)
            return kernel.reshape(out_fields * self.out_size, -1, self.area)
        starts = constants["field_starts"].narrow(0, 0, in_fields)
        return self._gather(values, constants["sources"], starts, out_fields)

    def _gather(self, values: Tensor, sources: Tensor, starts: Tensor, out_fields: int) -> Tensor:
        # The sum is formed anew each time: kept, it would outweigh the weights of a large kernel.
        index = (sources + starts).view(1, -1).expand(out_fields, -1)
        rows = values.view(out_fields, -1).gather(1, index)
        return rows.view(-1, starts.shape[0] * self.in_size, self.area)

    @cached_property
    def _repeats(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """K(hq) = ρ_out(h) K(q) ρ_in(h)⁻¹ repeats entries, up to sign, where the ρ(h) only permute.

        Returns the taps that determine the rest; the distinct entries, each as 2 · its place in
        [those taps, out size, in size] + whether it is negated; and which one each entry of K is.
        """
        group = self.space.group
        outs, ins = (side.kind.at(group, group.on_grid) for side in (self.target, self.source))
        permutes = _only_permute(outs) & _only_permute(ins)
        orbits = Orbits(self.space.size, group.matrices[group.on_grid[permutes]])
        outs, ins = outs[permutes], ins[permutes]
        rows, columns = (
            np.abs(matrices).argmax(axis=2)[orbits.moves].T for matrices in (outs, ins)
        )
        row_signs, column_signs = (matrices.sum(axis=2)[orbits.moves].T for matrices in (outs, ins))
        places = (orbits.of_tap * self.out_size + rows[:, None]) * self.in_size + columns
        codes = 2 * places + (row_signs[:, None] * column_signs < 0)
        return orbits.firsts, *np.unique(codes.ravel(), return_inverse=True)

    def _table(self) -> dict[str, np.ndarray]:
        taps, distinct, sources = self._repeats
        # Where few products would be saved, copying rows is quicker than gathering entries.
        copy_cost = COPY_COST if self.out_size > 1 else 0
        if (1 - len(distinct) / len(sources)) * (len(self.links) + copy_cost) <= GATHER_COST:
            elements = self._elements_at(np.arange(self.area))
            return {"table": elements.transpose(0, 2, 3, 1).reshape(len(elements), -1)}
        table = self._elements_at(taps).reshape(len(self.links), -1).take(distinct // 2, axis=1)
        table *= 1 - 2 * (distinct % 2)
        return {
            "table": table,
            "sources": sources.reshape(self.out_size, 1, -1),
            "field_starts": np.arange(self.shape[2])[:, None] * len(distinct),
        }

    def fit(self, kernel: Tensor, metric: Tensor) -> Tensor:
        """The weights that minimise ΔKᵀ metric ΔK, where ΔK is their filter less this one."""
        out_fields, filters, in_fields, per_filter = self.shape
        products = self._adjoint(kernel @ metric).transpose(1, 2).reshape(-1, len(self.links))
        solution = self._solve(products, metric)
        return solution.reshape(out_fields, in_fields, filters, per_filter).transpose(1, 2)

    def _adjoint(self, kernel: Tensor) -> Tensor:
        """The inner product of a kernel with each basis element."""
        _, filters, _, per_filter = self.shape
        shape = len(kernel) // self.out_size, filters, kernel.shape[1] // self.in_size, per_filter
        return torch.func.vjp(self.expand, kernel.new_zeros(shape))[1](kernel)[0]

    def _solve(self, products: Tensor, metric: Tensor) -> Tensor:
        """Divide rows of inner products by the Gram matrix of one pair's elements."""
        units = torch.eye(len(self.links), dtype=products.dtype).view(
            -1, self.shape[1], 1, self.shape[3]
        )
        gram = torch.cat(
            [self._adjoint(self.expand(some) @ metric).flatten(1) for some in units.split(128)]
        )
        # Directions that float32 weights could not hold are left out.
        return products @ torch.linalg.pinv(gram, rtol=1e-12, hermitian=True)


def _only_permute(matrices: np.ndarray) -> np.ndarray:
    """Whether each is a permutation with signs."""
    is_whole = np.abs(matrices - np.round(matrices)).max(axis=(1, 2)) < 1e-12
    return is_whole & (np.abs(np.round(matrices)).sum(axis=2) == 1).all(axis=1)
