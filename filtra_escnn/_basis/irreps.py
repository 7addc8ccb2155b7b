"""Blocks with no regular side: a basis for each pair of irreps, and a change of basis."""

from itertools import product

import numpy as np
from torch import Tensor

from .._math.fields import FieldKind, Fields
from .._math.group import Irrep
from .._math.kernels import Link, conjugate
from .._math.space import FilterSpace, IrrepKernels, damping
from .block import TABLE_SIZE, Block
from .constants import table_like

CopyKernels = dict[tuple[int, int], IrrepKernels]


def copy_kernels(space: FilterSpace, source: FieldKind, target: FieldKind) -> CopyKernels:
    """The kernels for each (output copy, input copy) that has any."""
    pairs = product(enumerate(target.copies), enumerate(source.copies))
    found = {(o, i): space.kernels(a.irrep, b.irrep) for (o, b), (i, a) in pairs}
    return {pair: kernels for pair, kernels in found.items() if len(kernels.radii)}


class IrrepBlock(Block):
    def __init__(
        self, space: FilterSpace, source: Fields, target: Fields, kernels: CopyKernels, gain: float
    ) -> None:
        self.ins, self.outs = source.kind.copies, target.kind.copies
        self._widest = max(len(copy.rows) for copy in self.ins + self.outs)
        self.spans: dict[tuple[int, int], slice] = {}  # Each pair of copies' elements.
        links: list[Link] = []
        for (o, i), found in kernels.items():
            plain = Link(self.ins[i].irrep, self.outs[o].irrep, i, o)
            turned = plain._replace(in_irrep=conjugate(plain.in_irrep))
            self.spans[o, i] = slice(len(links), len(links) + len(found.radii))
            links += [plain if is_plain else turned for is_plain in found.is_plain]
        radii = np.concatenate([found.radii for found in kernels.values()])
        super().__init__(space, source, target, 1, links, radii, gain)

    def _prefers_table(self) -> bool:
        are_irreps = len(self.ins) == len(self.outs) == 1
        return are_irreps or self.table_size <= TABLE_SIZE

    def _between_copies(self, o: int, i: int) -> np.ndarray:
        taps = np.arange(self.area)
        values = self.space.kernels_at(self.ins[i].irrep, self.outs[o].irrep, taps)
        values *= self.gains[self.spans[o, i], None, None, None]
        return values

    def _elements(self) -> np.ndarray:
        elements = np.empty((len(self.links), self.area, self.out_size, self.in_size))
        for (o, i), span in self.spans.items():
            change = np.kron(self.outs[o].columns.T, self.ins[i].rows)
            values = self._between_copies(o, i).reshape(-1, len(change))
            np.matmul(values, change, out=elements[span].reshape(len(values), -1))
        return elements

    def _factors(self) -> dict[str, np.ndarray]:
        """Pairs of copies are padded to one shape, so that a single product expands them all."""
        widest, filters = self._widest, self.space.narrow_span
        area = self.area if filters is None else filters.shape[1]
        longest = max(span.stop - span.start for span in self.spans.values())
        basis = np.zeros((len(self.outs), len(self.ins), widest, widest, area, longest))
        index = np.zeros((len(self.outs), len(self.ins), longest), dtype=np.int64)
        known: dict[tuple[Irrep, Irrep], np.ndarray] = {}
        for (o, i), span in self.spans.items():
            if (irreps := (self.outs[o].irrep, self.ins[i].irrep)) not in known:
                values = self._between_copies(o, i).transpose(2, 3, 1, 0)
                known[irreps] = values if filters is None else filters.T @ values
            values = known[irreps]
            basis[o, i][tuple(map(slice, values.shape))] = values
            index[o, i, : values.shape[3]] = np.arange(span.start, span.stop)

        def padded(vectors: list[np.ndarray]) -> np.ndarray:
            return np.concatenate(
                [np.pad(some, [(0, widest - len(some)), (0, 0)]) for some in vectors]
            ).T

        return {
            "basis": basis.reshape(-1, widest**2 * area, longest),
            "index": index.ravel(),
            "columns": padded([copy.columns.T for copy in self.outs]),
            "rows": padded([copy.rows for copy in self.ins]),
        } | ({} if filters is None else {"filters": filters.T})

    def _expand_factors(self, weights: Tensor, factors: dict[str, Tensor]) -> Tensor:
        # The pairs of fields run along the last axis, so that every product is a large one.
        (out_fields, _, in_fields, _), basis = weights.shape, factors["basis"]
        outs, ins, widest = len(self.outs), len(self.ins), self._widest
        chosen = weights.flatten(0, 2).T.contiguous().index_select(0, factors["index"])
        kernel = basis @ chosen.view(outs * ins, basis.shape[2], -1)
        kernel = kernel.view(outs, ins, widest, -1).transpose(1, 2)
        kernel = kernel.reshape(widest * outs, widest * ins, -1)
        kernel = factors["rows"].expand(widest * outs, -1, -1) @ kernel
        kernel = factors["columns"] @ kernel.flatten(1)
        kernel = kernel.view(self.out_size, self.in_size, -1, out_fields, in_fields)
        kernel = kernel.permute(3, 0, 4, 1, 2).flatten(2, 3).flatten(0, 1).contiguous()
        return kernel @ factors["filters"] if "filters" in factors else kernel

    def start(self, noise: Tensor) -> Tensor:
        # These kernels rotate well already. Between equal irreps, they are rings that overlap.
        for (o, i), span in self.spans.items():
            irrep = self.ins[i].irrep
            if irrep == self.outs[o].irrep:
                values = self.space.kernels_at(irrep, irrep, np.arange(self.area))
                at_the_centre = len(self.space.group.commutant(irrep))
                usual = self.area * at_the_centre / len(values)  # If none overlapped.
                damp = damping(values.reshape(len(values), self.area, -1).T, usual)
                noise[..., span] = noise[..., span] @ table_like(damp, noise)
        sizes = np.array([len(self.outs[link.out_copy].rows) for link in self.links])
        return noise / table_like(self.gains * np.sqrt(sizes * len(sizes)), noise)
