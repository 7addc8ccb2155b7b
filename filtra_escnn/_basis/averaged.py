"""Blocks with no regular side: a basis for each pair of irreps, and a change of basis."""

from itertools import product

import numpy as np
import torch

from .._math.averaging import IrrepKernels, irrep_kernels
from .._math.fields import FieldKind, Fields
from .._math.kernels import Link, conjugate
from .._math.transforms import FilterTransforms
from .block import Block, Element, table_like
from .constants import Constants

CopyKernels = dict[tuple[int, int], IrrepKernels]


def copy_kernels(transforms: FilterTransforms, source: FieldKind, target: FieldKind) -> CopyKernels:
    """The kernels for each (output copy, input copy) that has any."""
    pairs = product(enumerate(target.copies), enumerate(source.copies))
    found = {(o, i): irrep_kernels(transforms, a.irrep, b.irrep) for (o, b), (i, a) in pairs}
    return {pair: kernels for pair, kernels in found.items() if len(kernels.elements)}


class AveragedBlock(Block):
    """Pairs of copies are padded to one shape, so that a single product expands them all."""

    def __init__(
        self,
        transforms: FilterTransforms,
        source: Fields,
        target: Fields,
        kernels: CopyKernels,
        gain: float,
    ) -> None:
        ins, outs = source.kind.copies, target.kind.copies
        elements = []
        for (o, i), (_, taps, first_components) in kernels.items():
            for tap, first in zip(taps, first_components, strict=True):
                in_irrep = ins[i].irrep if first else conjugate(ins[i].irrep)
                elements.append(Element(Link(in_irrep, outs[o].irrep, i, o), int(tap)))
        super().__init__(transforms, source, target, elements)

        gains = self.gains(gain)
        longest = max(len(found.elements) for found in kernels.values())
        height, width = (max(len(copy.rows) for copy in copies) for copies in (outs, ins))
        basis = np.zeros((len(outs), len(ins), longest, height, width, self.area))
        index = np.zeros(basis.shape[:3], dtype=np.int64)
        self.norms = np.empty(len(elements))
        start = 0
        for pair, found in kernels.items():
            count, out_size, in_size, _ = found.elements.shape
            here = np.arange(start, start + count)
            basis[pair][:count, :out_size, :in_size] = (found.elements.T * gains[here]).T
            index[pair][:count] = here
            self.norms[here] = gains[here] * np.sqrt(out_size)
            start += count

        def padded(vectors: list[np.ndarray], length: int) -> np.ndarray:
            return np.stack([np.pad(some, [(0, length - len(some)), (0, 0)]) for some in vectors])

        self.changes_basis = not all(
            len(copies) == 1 and np.allclose(copies[0].rows, np.eye(len(copies[0].rows)), 0, 1e-13)
            for copies in (ins, outs)
        )
        self.constants = Constants(
            basis=basis,
            index=index.ravel(),
            columns=padded([copy.columns.T for copy in outs], height),
            rows=padded([copy.rows for copy in ins], width),
        )

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return len(self.target.channels), 1, len(self.source.channels), len(self.elements)

    def expand(self, weights: torch.Tensor) -> torch.Tensor:
        constants = self.constants.like(weights)
        out_fields, _, in_fields, _ = weights.shape
        basis = constants["basis"]
        if self.changes_basis:
            weights = weights.index_select(3, constants["index"])
        weights = weights.reshape(out_fields, in_fields, *basis.shape[:3])
        kernel = torch.einsum("oiuve,uveabq->ouaivbq", weights, basis)
        if self.changes_basis:
            kernel = torch.einsum("ouaivbq,uac->ocivbq", kernel, constants["columns"])
            kernel = torch.einsum("ocivbq,vbd->ocidq", kernel, constants["rows"])
        return kernel.reshape(out_fields * self.out_size, in_fields * self.in_size, self.area)

    def smooth_start(self, noise: torch.Tensor) -> torch.Tensor:
        # Averaging has smoothed the elements already.
        return noise / table_like(self.norms * np.sqrt(len(self.norms)), noise)
