"""The five steps of the Fourier convolution as matrices, which depend only on the kinds of field.

1. `mix` changes an input field's channels to irreps.
2. `filtering` filters each of those by the modes.
3. `coupling` adds pairs of an irrep and a mode up into the field's *terms*.
4. Each product multiplies some of the terms by weights, and gives an output field some *slots*.
5. `collect` adds the slots up into that field's channels.
"""

import functools
from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..._jit.sums import Matrix, Sums, factorised
from ..._math.fields import Copy, FieldKind, Fields, tensor_copies
from ..._math.group import Irrep
from ..modes import folding
from ..plan import Plan
from .products import products_for


class Terms(NamedTuple):
    """Steps 1 to 3. They leave out a number for each term, which the weights hold instead."""

    mix: Sums
    filtering: tuple[Sums, Sums]  # Signed sums of the taps that mirror each other; then the modes.
    coupling: Sums

    def of(self, patch: np.ndarray) -> np.ndarray:
        """Of one field's [channels, taps]."""
        fold, modes = (sums.matrix for sums in self.filtering)
        return self.coupling.matrix @ (modes @ (fold @ (self.mix.matrix @ patch).T)).T.ravel()

    @property
    def cost(self) -> int:
        """For each pixel, in instructions."""
        per_channel = self.filtering[0].inputs + sum(sums.cost for sums in self.filtering)
        coupling = self.coupling.cost + self.coupling.outputs
        return self.mix.cost + self.mix.inputs * (4 + per_channel) + coupling


class SourceSteps(NamedTuple):
    """A weight is dual to its term, so the same steps with inverse matrices make the weights."""

    on_images: Terms
    on_filters: Terms
    scales: np.ndarray  # What the first leaves out of each term,
    dual: np.ndarray  # and what the second does.
    starts: np.ndarray  # Product p takes the terms from starts[p] to starts[p + 1].


class TargetSteps(NamedTuple):
    collect: Sums
    products: np.ndarray  # Of each slot.
    weights: np.ndarray  # [slots, generators, products]: a weight, from the filter's terms.

    @property
    def cost(self) -> int:
        return self.collect.cost + self.collect.inputs + 3 * self.collect.outputs


class Transfer(NamedTuple):
    """The weights between two fields: each joins a term to a slot."""

    terms: np.ndarray
    slots: np.ndarray
    matrix: Matrix  # From the filter's [generators, terms].


class Matrices:
    """`plan` is the first that had these kinds of field. Nothing here depends on their number."""

    def __init__(self, plan: Plan) -> None:
        self.plan, group = plan, plan.group
        in_pairs = plan.uses_taps and all(
            any(fields.kind.is_regular for fields in side) for side in (plan.sources, plan.targets)
        )
        irreps = {copy.irrep for fields in plan.targets for copy in fields.kind.split(group)}
        self._tables = {irrep: products_for(group, irrep, in_pairs) for irrep in sorted(irreps)}
        self.products = sum(len(table.inputs) for table in self._tables.values())
        self.sources = [self._source(fields.kind) for fields in plan.sources]
        self.targets = [self._target(fields) for fields in plan.targets]
        self.transfers = [[_transfer(s, t) for t in self.targets] for s in self.sources]

    def _source(self, kind: FieldKind) -> SourceSteps:
        copies = kind.split(self.plan.group)
        counts, coupling = self._coupling(copies)
        mix = np.concatenate([copy.rows for copy in copies])
        filters = np.concatenate([mode.filters for mode in self.plan.modes])
        used = np.flatnonzero(abs(coupling).sum(axis=0).reshape(len(mix), -1).sum(axis=0))
        coupling = coupling[:, np.add.outer(np.arange(len(mix)) * len(filters), used).ravel()]
        scales, on_images = self._terms(mix, filters[used], coupling)
        duals = np.linalg.inv(mix).T, np.linalg.pinv(filters).T[used]
        dual_scales, on_filters = self._terms(*duals, coupling)
        return SourceSteps(on_images, on_filters, scales, dual_scales, np.cumsum([0, *counts]))

    def _terms(
        self, mix: np.ndarray, filters: np.ndarray, coupling: Matrix
    ) -> tuple[np.ndarray, Terms]:
        fold = folding(self.plan.kernel_size, self.plan.group.dimensions)
        folded = filters @ fold.T / (fold**2).sum(axis=1)
        of_channels, mixing = factorised(mix)
        of_folds, folding_sums = factorised(fold)
        of_modes, modes = factorised(folded * of_folds)
        scales, coupling_sums = factorised(coupling * np.kron(of_channels, of_modes))
        return scales, Terms(mixing, (folding_sums, modes), coupling_sums)

    def _coupling(self, copies: tuple[Copy, ...]) -> tuple[list[int], Matrix]:
        """The number of each product's terms, and their matrix over [channel, mode]."""
        group, width = self.plan.group, 0
        starts: dict[Irrep, list[int]] = defaultdict(list)
        for mode in self.plan.modes:
            starts[mode.irrep].append(width)
            width += len(mode.filters)
        # For each irrep, blocks of its vectors z: their places [z, sources], and the factors there.
        vectors: dict[Irrep, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
        channel = 0
        for copy in copies:
            channels = width * (channel + np.arange(len(copy.rows)))
            channel += len(copy.rows)
            for irrep, firsts in starts.items():
                sources = np.add.outer(channels, np.arange(group.irrep_size(irrep))).ravel()
                for coupled in tensor_copies(group, copy.irrep, irrep):
                    vectors[coupled.irrep].append((np.add.outer(firsts, sources), coupled.rows))

        counts, blocks = [], []
        for irrep, table in self._tables.items():
            size, paired = table.inputs.shape[1:]
            stacked = _stacked(vectors[irrep], size, paired, channel * width)
            count = stacked.shape[0] // (size * paired)
            counts += [count] * len(table.inputs)
            for inputs in table.inputs:
                blocks.append(sparse.kron(sparse.eye(count), inputs.T.reshape(1, -1)) @ stacked)
        return counts, Matrix(sparse.vstack(blocks))

    def _target(self, fields: Fields) -> TargetSteps:
        generators, copies = self.plan.generators(fields), fields.kind.split(self.plan.group)
        products, collect, weights, first = [], [], [], 0
        for irrep, table in self._tables.items():
            own = range(first, first := first + len(table.inputs))
            columns = np.array([copy.columns for copy in copies if copy.irrep == irrep])
            if not len(columns):
                continue
            size, paired = table.outputs.shape[1:]
            # A generator's row holds these multiples of each copy's weight: solve for the weights.
            held = np.einsum("uax,exb->abue", columns[:, generators], table.parts)
            solve = _inverse(held.reshape(len(generators) * size, -1))
            solve = solve.reshape(len(columns), -1, len(generators), size)
            undo = _inverse(table.inputs.reshape(len(own), -1)).reshape(size, paired, -1)
            solve, columns = _grouped(solve, paired), _grouped(columns, paired)
            mixed = np.zeros((len(own), len(columns), len(generators), self.products))
            mixed[..., own] = np.einsum("puje,sueab,bjq->psaq", table.weights, solve, undo)
            weights.append(mixed.reshape(-1, *mixed.shape[2:]))
            slots = np.einsum("pxu,sucx->psc", table.outputs, columns)
            collect.append(slots.reshape(-1, fields.kind.size))
            products.append(np.repeat(own, len(columns)))
        # The transpose's graph leaves out a number for each slot, and not for each channel.
        scales, spread = factorised(np.concatenate(collect))
        scaled = np.concatenate(weights) * scales[:, None, None]
        return TargetSteps(spread.adjoint, np.concatenate(products), scaled)


def _stacked(
    vectors: list[tuple[np.ndarray, np.ndarray]], size: int, paired: int, width: int
) -> Matrix:
    """A row for each component of each vector, and zeros to complete the last pair."""
    values, rows, columns, count = [np.empty(0)], [np.empty(0, int)], [np.empty(0, int)], 0
    for places, factors in vectors:
        components, sources = np.nonzero(np.abs(factors) > 1e-9)
        values.append(np.tile(factors[components, sources], len(places)))
        rows.append(np.add.outer((count + np.arange(len(places))) * size, components).ravel())
        columns.append(places[:, sources].ravel())
        count += len(places)
    entries = np.concatenate(values), (np.concatenate(rows), np.concatenate(columns))
    return Matrix(entries, shape=((count + -count % paired) * size, width))


def _transfer(source: SourceSteps, target: TargetSteps) -> Transfer:
    starts, count = source.starts, source.starts[-1]
    owned = [np.arange(starts[p], starts[p + 1]) for p in target.products]
    firsts = np.cumsum([0, *map(len, owned)])
    values, rows, columns = [], [], []
    weights = target.weights
    for slot, generator, product in np.argwhere(np.abs(weights) > 1e-10 * np.abs(weights).max()):
        # The products of one irrep have their terms in the same order.
        given = np.arange(starts[product], starts[product + 1])
        values.append(
            weights[slot, generator, product] * source.dual[given] * source.scales[owned[slot]]
        )
        rows.append(np.arange(firsts[slot], firsts[slot + 1]))
        columns.append(generator * count + given)
    entries = np.concatenate(values), (np.concatenate(rows), np.concatenate(columns))
    matrix = Matrix(entries, shape=(firsts[-1], weights.shape[1] * count))
    slots = np.repeat(np.arange(len(owned)), np.diff(firsts))
    return Transfer(np.concatenate(owned), slots, matrix)


@functools.cache
def transpositions(matrices: Matrices) -> list[list[Matrix]]:
    """For each kind of input and of output: the transposed plan's weights, from this plan's."""
    plan, other = matrices.plan, matrices_of(matrices.plan.transposed)
    found: list[list[Matrix]] = [[] for _ in plan.sources]
    for s, t in np.ndindex(len(plan.sources), len(plan.targets)):
        ours, theirs = matrices.sources[s].on_images, other.sources[t].on_filters
        transfer, count = matrices.transfers[s][t], ours.coupling.outputs
        # A weight stands for its slot's channels times its term's filter, which is turned round.
        filters = [
            steps.filtering[1].matrix @ steps.filtering[0].matrix for steps in (ours, theirs)
        ]
        modes = _sparse(filters[0][:, ::-1] @ filters[1].T)
        slots = _sparse(theirs.mix.matrix @ matrices.targets[t].collect.matrix).T
        rows = []
        for generator in other.plan.generators(other.plan.targets[s]):
            terms = ours.coupling.matrix @ sparse.kron(ours.mix.matrix[:, [generator]], modes)
            pairs = Matrix(sparse.kron(slots, terms))[transfer.slots * count + transfer.terms]
            rows.append(theirs.coupling.matrix @ pairs.T)
        found[s].append(_sparse(other.transfers[t][s].matrix @ sparse.vstack(rows)))
    return found


def _sparse(matrix: Matrix) -> Matrix:
    """Without the entries that are rounding alone."""
    result = Matrix(matrix)
    result.data[np.abs(result.data) < 1e-9 * np.abs(result.data).max(initial=0)] = 0
    result.eliminate_zeros()
    return result


def _inverse(matrix: np.ndarray) -> np.ndarray:
    return np.linalg.pinv(matrix, 1e-9)


def _grouped(array: np.ndarray, size: int) -> np.ndarray:
    """The first axis in groups of this size, with zeros to fill the last."""
    padded = np.pad(array, [(0, -len(array) % size)] + [(0, 0)] * (array.ndim - 1))
    return padded.reshape(-1, size, *array.shape[1:])


_by_kinds: dict[Hashable, Matrices] = {}


@functools.lru_cache(maxsize=1024)
def matrices_of(plan: Plan) -> Matrices:
    sides = [
        tuple(
            f.kind.is_regular or f.kind.at(plan.group, plan.group.generators).tobytes()
            for f in side
        )
        for side in (plan.sources, plan.targets)
    ]
    modes = tuple((mode.irrep, mode.filters.tobytes()) for mode in plan.modes)
    key = plan.group, plan.uses_taps, modes, *sides
    return _by_kinds.get(key) or _by_kinds.setdefault(key, Matrices(plan))
