"""What the blocks of a filter have in common. A block joins all the fields of two kinds."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor

from .._math.fields import Fields
from .._math.kernels import Link
from .._math.space import FilterSpace
from .constants import Constants

TABLE_SIZE = 1 << 21
INDEX_SIZE = 1 << 20  # A larger index is formed at each call: kept, it would outweigh the weights.
# A table with at least so many elements, and multiplications, computes no repeated entry twice.
LONG_TABLE, COSTLY_TABLE = 48, 1 << 24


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
        self.table_size = len(links) * self.out_size * self.in_size * self.area
        self.has_table = self._prefers_table()
        self.constants = Constants(**(self._table() if self.has_table else self._factors()))

    @abstractmethod
    def _prefers_table(self) -> bool: ...

    @abstractmethod
    def _elements(self) -> np.ndarray:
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
        if "sources" in constants:
            return self._gather(values, constants, "sources", out_fields, in_fields)
        kernel = values.view(out_fields, in_fields, self.out_size, -1).transpose(1, 2)
        return kernel.reshape(out_fields * self.out_size, -1, self.area)

    def _table(self) -> dict[str, np.ndarray]:
        table = self._elements().transpose(0, 2, 3, 1).reshape(len(self.links), -1)
        if len(table) < LONG_TABLE or self.shape[0] * self.shape[2] * table.size < COSTLY_TABLE:
            return {"table": table}
        # The grid's symmetries repeat columns. Any two others differ in this mixture of their rows.
        marks = (np.exp(1j * np.arange(len(table)) ** 2) @ table).round(13)
        _, firsts, sources = np.unique(marks, return_index=True, return_inverse=True)
        if 2 * len(firsts) > len(sources):
            return {"table": table}
        return {"table": table[:, firsts]} | self._index(sources, len(firsts))

    def _index(self, sources: np.ndarray, step: int) -> dict[str, np.ndarray]:
        """For `_gather`: the places of the first pair's entries, and the step to the next input."""
        sources, starts = sources.reshape(self.out_size, 1, -1), np.arange(self.shape[2])[:, None]
        if sources.size * len(starts) > INDEX_SIZE:
            return {"sources": sources, "field_starts": starts * step}
        return {"sources": sources + starts * step}

    def _gather(
        self, values: Tensor, constants: dict[str, Tensor], name: str, outs: int, ins: int
    ) -> Tensor:
        """The kernel between `outs` output fields and `ins` input fields, from its values."""
        index = constants[name]
        if "field_starts" in constants:
            index = index + constants["field_starts"]
        if ins < self.shape[2]:
            index = index[:, :ins]
        rows = values.view(outs, -1).gather(1, index.reshape(1, -1).expand(outs, -1))
        return rows.view(-1, ins * self.in_size, self.area)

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
