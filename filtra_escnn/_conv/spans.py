"""The filters that a layer of a fast export can have. Any weights at all give one of them.

Saved files hold those weights, so their meaning must not change. None of it needs a host.
"""

import itertools
from abc import abstractmethod
from collections.abc import Sequence
from typing import TypedDict

import numpy as np
import torch
from torch import Tensor

from .._basis.basis import Expander, Layer
from .._basis.constants import Constants
from .._basis.expansion import Expansion, Recipe
from .._fourier.plan import Plan
from .._math.described_groups import stored_group
from .._math.fields import Fields, tensor_copies
from .._math.group import Irrep, fixed_basis
from .convolvers import Dense
from .geometry import Geometry

# The distinct fields, as their matrices at the generators, and which of them each field is.
StoredFields = tuple[list[list[list[list[float]]]], list[int]]


class StoredRecipe(TypedDict):
    """A `Recipe` in Python's own types."""

    group: tuple[float | str | None, ...]  # Its `arguments`.
    sides: list[StoredFields]
    basis: str
    interpolation: str | None


def stored_recipe(recipe: Recipe) -> StoredRecipe:
    sides = []
    for side in recipe.in_fields, recipe.out_fields:
        distinct = {field.tobytes(): field for field in side}
        places = [list(distinct).index(field.tobytes()) for field in side]
        sides.append(([field.tolist() for field in distinct.values()], places))
    return StoredRecipe(
        group=recipe.group.arguments,
        sides=sides,
        basis=recipe.basis,
        interpolation=recipe.interpolation,
    )


class Span(Expander):
    """Its layer has a bias for each channel."""

    dimension: int

    @abstractmethod
    def fit(self, kernel: Tensor) -> Tensor:
        """The weights of a float64 filter, [out channels, in channels / groups, taps]."""

    @abstractmethod
    def move(self, device: torch.device, dtype: torch.dtype) -> None:
        """Make its tables now, since a strict `torch.export` cannot record their making."""

    def bias(self, layer: Layer, bias: Tensor) -> Tensor:
        return bias.clone()


class FiltraSpan(Span):
    """The weights mean what a live layer's do."""

    def __init__(self, stored: StoredRecipe, kernel_size: int) -> None:
        def fields(distinct: list, places: list[int]) -> list[np.ndarray]:
            matrices = [np.array(field) for field in distinct]
            return [matrices[place] for place in places]

        group, (ins, outs) = stored_group(*stored["group"]), stored["sides"]
        basis = stored["basis"], stored["interpolation"]
        self.expansion = Expansion(Recipe(group, fields(*ins), fields(*outs), kernel_size, *basis))
        self.dimension = self.expansion.dimension

    def filter(self, layer: Layer, weights: Tensor) -> Tensor:
        return self.expansion.filter(weights)

    def first_rows(self, layer: Layer, weights: Tensor, of_cosets: bool) -> Tensor:
        return self.expansion.first_rows(weights, of_cosets)

    def fit(self, kernel: Tensor) -> Tensor:
        return self.expansion.fit(kernel)

    def move(self, device: torch.device, dtype: torch.dtype) -> None:
        self.expansion.move(device, dtype)


class PlanSpan(Span):
    """Every filter that all the plans can run, for a layer whose own basis is a host's.

    The weights are [output copies, input copies, kernels] for each pair of irreps in turn.
    """

    def __init__(self, geometry: Geometry, plans: Sequence[Plan]) -> None:
        plan = plans[-1]  # It has the largest group.
        starts = np.arange(plan.groups)[:, None, None] * plan.out_size
        targets = [f._replace(channels=np.vstack(f.channels + starts)) for f in plan.targets]
        self._outs, self._ins = _Copies(targets, dual=False), _Copies(plan.sources, dual=True)
        pairs = list(itertools.product(self._outs.counts, self._ins.counts))
        tables = [_kernels(plan, *pair) for pair in pairs]
        self._tables = Constants(**{str(place): table for place, table in enumerate(tables)})
        self._shapes = [
            (self._outs.counts[out], self._ins.counts[in_], len(table))
            for (out, in_), table in zip(pairs, tables, strict=True)
        ]
        self._sizes = [outs * ins * kernels for outs, ins, kernels in self._shapes]
        self.dimension = sum(self._sizes)
        self._oriented = Dense(geometry, self).oriented
        self._firsts = {p.takes_cosets: p.targets[0].channels[:, 0].tolist() for p in plans}

    def filter(self, layer: Layer, weights: Tensor) -> Tensor:
        return self._oriented(self._expand(weights, "bases"))

    def first_rows(self, layer: Layer, weights: Tensor, of_cosets: bool) -> Tensor:
        return self._expand(weights, "bases")[self._firsts[of_cosets]]

    def fit(self, kernel: Tensor) -> Tensor:
        zeros = kernel.new_zeros(self.dimension)
        _, adjoint, *_ = torch.func.vjp(lambda weights: self._expand(weights, "duals"), zeros)
        return adjoint(self._oriented(kernel))[0]

    def move(self, device: torch.device, dtype: torch.dtype) -> None:
        for tables in self._tables, self._ins.tables, self._outs.tables:
            tables.move(device, dtype)

    def _expand(self, weights: Tensor, matrices: str) -> Tensor:
        """The filter, with its channel axes in torch's order."""
        tables, width = self._tables.like(weights), len(self._ins.counts)
        blocks = [
            torch.einsum("oin,nabt->oaibt", piece.view(shape), tables[str(place)])
            for place, (piece, shape) in enumerate(
                zip(weights.split(self._sizes), self._shapes, strict=True)
            )
        ]
        blocks = [block.flatten(2, 3).flatten(0, 1) for block in blocks]
        rows = [torch.cat(blocks[at : at + width], 1) for at in range(0, len(blocks), width)]
        kernel = self._ins.to_channels(torch.cat(rows).transpose(0, 1), matrices)
        return self._outs.to_channels(kernel.transpose(0, 1), matrices)


class WholeFilter(PlanSpan):
    """In format 1, the weights are the filter itself."""

    takes_any_weights = False

    def filter(self, layer: Layer, weights: Tensor) -> Tensor:
        return self._oriented(weights.reshape(*weights.shape[:2], -1))

    def first_rows(self, layer: Layer, weights: Tensor, of_cosets: bool) -> Tensor:
        return weights[self._firsts[of_cosets]]

    def fit(self, kernel: Tensor) -> Tensor:
        return self._expand(super().fit(kernel), "bases")


class _Copies:
    """The irreps within one side's fields, with all the copies of each together."""

    def __init__(self, side: list[Fields], dual: bool) -> None:
        irreps = [copy.irrep for f in side for _ in f.channels for copy in f.kind.copies]
        sizes = [len(copy.rows) for f in side for _ in f.channels for copy in f.kind.copies]
        self.counts = {irrep: irreps.count(irrep) for irrep in sorted(set(irreps))}
        ranks = np.repeat([list(self.counts).index(irrep) for irrep in irreps], sizes)
        self._shapes = [fields.channels.shape for fields in side]
        tables = {
            "by_field": np.argsort(np.argsort(ranks, kind="stable")),
            "by_channel": np.argsort(np.concatenate([f.channels.ravel() for f in side])),
        }
        for place, fields in enumerate(side):
            columns = np.hstack([copy.columns for copy in fields.kind.copies])
            pair = columns, np.linalg.inv(columns).T
            tables[f"bases{place}"], tables[f"duals{place}"] = pair[::-1] if dual else pair
        self.tables = Constants(**tables)

    def to_channels(self, kernel: Tensor, matrices: str) -> Tensor:
        """Along its first axis."""
        tables = self.tables.like(kernel)
        kinds = kernel[tables["by_field"]].split([count * size for count, size in self._shapes])
        parts = [
            (tables[f"{matrices}{place}"] @ kind.reshape(*shape, -1)).view(kind.shape)
            for place, (kind, shape) in enumerate(zip(kinds, self._shapes, strict=True))
        ]
        return torch.cat(parts)[tables["by_channel"]]


def _kernels(plan: Plan, out: Irrep, in_: Irrep) -> np.ndarray:
    """An orthonormal basis of those between two irreps, [kernels, out size, in size, taps]."""
    group = plan.group
    shape = group.irrep(out).shape[1], group.irrep(in_).shape[1], plan.taps
    found = [
        (copy.columns @ turn @ mode.filters).ravel()
        for copy in tensor_copies(group, out, in_)
        for turn in group.commutant(copy.irrep)
        for mode in plan.modes
        if mode.irrep == copy.irrep
    ]
    if not found:
        return np.zeros((0, *shape))
    span, lengths, _ = np.linalg.svd(np.transpose(found), full_matrices=False)
    return fixed_basis(span[:, lengths > 1e-4], np.arange(len(span)))[0].reshape(-1, *shape)
