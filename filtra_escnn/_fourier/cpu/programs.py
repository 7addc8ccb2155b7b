"""Turns a plan into the tables that the CPU kernel runs. csrc/problem.h says what each one means.

1. `mix` changes an input field's channels to irreps.
2. The butterflies and `modes` filter each of those by the modes.
3. `coupling` adds (irrep, mode) pairs up into the terms of the products.
4. The kernel multiplies the terms by the weights.
5. `collect` adds the products' rows up into an output field's channels.
"""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array as Matrix

from ..._math.fields import Copy, Fields, tensor_copies
from ..._math.grid import tap_sources
from ..._math.group import Irrep
from ..modes import folding
from ..plan import Plan
from .products import products_for

# The kinds of butterfly, by their number of taps; then those of C4 and D4.
HADAMARD = {1: 0, 2: 1, 4: 2, 8: 3}
OF_QUARTER_TURNS = {4: 4, 8: 5}


class Program(NamedTuple):
    mix: Matrix | None
    butterflies: dict[int, list[list[int]]]
    modes: Matrix | None
    coupling: Matrix | None  # None if the butterflies give the terms themselves.


class Input(NamedTuple):
    fields: Fields
    terms: np.ndarray
    on_images: Program
    on_filters: Program


class Output(NamedTuple):
    fields: Fields
    products: np.ndarray
    starts: np.ndarray
    collect: Matrix
    filter_rows: np.ndarray
    weights: Matrix


class Programs:
    def __init__(self, plan: Plan) -> None:
        self.plan, group = plan, plan.group
        has_regular = [
            any(f.kind.is_regular for f in side) for side in (plan.sources, plan.targets)
        ]
        in_pairs = plan.uses_taps and all(has_regular)
        irreps = {copy.irrep for fields in plan.targets for copy in fields.kind.split(group)}
        self._rotations = 0 if group.planar is None else group.planar.rotations
        has_butterflies = plan.uses_taps and self._rotations in (1, 2, 4)
        self._is_direct = has_butterflies and has_regular[0] and (in_pairs or group.order < 8)
        # The butterflies' order: the scalars first.
        order = sorted(
            group.irreps if self._is_direct else irreps,
            key=lambda i: (group.irrep_size(i), i[::-1]),
        )
        self._tables = {irrep: products_for(group, irrep, in_pairs) for irrep in order}
        counts = [len(table.inputs) for table in self._tables.values()]
        self._first = dict(zip(order, np.cumsum([0, *counts]).tolist(), strict=False))
        self.rows = np.zeros(sum(counts), dtype=np.int64)
        self.outputs = [self._output(fields) for fields in plan.targets]
        self.inputs = [self._input(fields) for fields in plan.sources]

    def _scale(self, irrep: Irrep) -> float:
        """That of a butterfly's terms, which the other programs' share."""
        return np.sqrt(self.plan.group.order / self.plan.group.irrep_size(irrep))

    def _output(self, fields: Fields) -> Output:
        generators, count = self.plan.generators(fields), len(self.rows)
        products, starts, collect, weights = [], [], [], []
        for irrep, table in self._tables.items():
            columns = np.array(
                [c.columns for c in fields.kind.split(self.plan.group) if c.irrep == irrep]
            )
            if not len(columns):
                continue
            size, paired = table.outputs.shape[1:]
            # A generator's row holds these multiples of each copy's weight: solve for the weights.
            held = np.einsum("uax,exb->abue", columns[:, generators], table.parts)
            solve = np.linalg.pinv(held.reshape(len(generators) * size, -1))
            solve = solve.reshape(len(columns), -1, len(generators), size) / self._scale(irrep) ** 2
            undo = np.linalg.pinv(table.inputs.reshape(len(table.inputs), -1)).reshape(
                size, paired, -1
            )
            solve, columns = _grouped(solve, paired), _grouped(columns, paired)
            own = slice(self._first[irrep], self._first[irrep] + len(table.inputs))
            mixed = np.zeros((len(table.inputs), len(columns), len(generators), count))
            mixed[..., own] = np.einsum("puje,sueab,bjq->psaq", table.weights, solve, undo)
            weights.append(mixed.reshape(-1, len(generators) * count))
            collect.append(
                np.einsum("pxu,sucx->psc", table.outputs, columns).reshape(-1, fields.kind.size)
            )
            for product in np.repeat(range(own.start, own.stop), len(columns)):
                products.append(product)
                starts.append(self.rows[product])
                self.rows[product] += len(fields.channels)
        return Output(
            fields,
            np.array(products),
            np.array(starts),
            _sparse(np.concatenate(collect).T),
            self.plan.filter_rows(fields),
            _sparse(np.concatenate(weights)),
        )

    def _input(self, fields: Fields) -> Input:
        if self._is_direct and fields.kind.is_regular:
            direct = self._direct_program()
            return Input(fields, np.full(len(self.rows), self.plan.taps), direct, direct)
        copies = fields.kind.split(self.plan.group)
        terms, coupling = self._coupling(copies)
        filters = np.concatenate([mode.filters for mode in self.plan.modes])
        rows = np.concatenate([copy.rows for copy in copies])
        # The weights are dual to the terms, so their program has the inverses.
        duals = np.linalg.inv(rows).T, np.linalg.pinv(filters).T
        programs = self._program(rows, filters, coupling), self._program(*duals, coupling)
        return Input(fields, terms, *programs)

    def _direct_program(self) -> Program:
        """Under symmetries of the grid, one transform of x[n + h·p, h] over h serves tap p."""
        group, size = self.plan.group, self.plan.kernel_size
        rotations = self._rotations
        kind = OF_QUARTER_TURNS[group.order] if rotations == 4 else HADAMARD[group.order]
        # D2's mirror comes second, as in the order of the products.
        elements = [0, 2, 1, 3] if (rotations, group.order) == (2, 4) else range(group.order)
        moved = [(h, tap_sources(size, group.matrices[h].T)) for h in elements]
        records = [[n for h, taps in moved for n in (h, taps[p])] for p in range(self.plan.taps)]
        return Program(None, {kind: records}, None, None)

    def _coupling(self, copies: Sequence[Copy]) -> tuple[np.ndarray, Matrix]:
        """The number of each product's terms, and the matrix that makes them."""
        group, modes = self.plan.group, self.plan.modes
        width = sum(len(mode.filters) for mode in modes)
        mode_starts = np.cumsum([0] + [len(mode.filters) for mode in modes])
        most = max(len(copy.rows) for copy in copies) * max(len(mode.filters) for mode in modes)
        # For each irrep, its vectors z: where each one's sources lie, and their factors.
        places: dict[Irrep, list[np.ndarray]] = defaultdict(list)
        factors: dict[Irrep, list[np.ndarray]] = defaultdict(list)
        channel = 0
        for copy in copies:
            for mode, start in zip(modes, mode_starts, strict=False):
                sources = np.add.outer(
                    (channel + np.arange(len(copy.rows))) * width,
                    start + np.arange(len(mode.filters)),
                )
                for coupled in tensor_copies(group, copy.irrep, mode.irrep):
                    places[coupled.irrep].append(np.resize(sources.ravel(), most))
                    factors[coupled.irrep].append(
                        np.pad(coupled.rows, [(0, 0), (0, most - sources.size)])
                    )
            channel += len(copy.rows)

        terms, blocks = np.zeros(len(self.rows), dtype=np.int64), [Matrix((0, channel * width))]
        for irrep, table in self._tables.items():
            first, paired = self._first[irrep], table.inputs.shape[2]
            if not places[irrep] or not self.rows[first]:
                continue
            values = np.einsum(
                "pxj,tjxs->ptjs", table.inputs, _grouped(np.array(factors[irrep]), paired)
            )
            columns = np.broadcast_to(_grouped(np.array(places[irrep]), paired), values.shape)
            terms[first : first + len(values)] = values.shape[1]
            rows = np.arange(values.size) // (most * paired)
            entries = values.ravel() * self._scale(irrep), (rows, columns.ravel())
            blocks.append(Matrix(entries, shape=(rows[-1] + 1, channel * width)))
        return terms, _sparse(sparse.vstack(blocks))

    def _program(self, rows: np.ndarray, filters: np.ndarray, coupling: Matrix) -> Program:
        groups, fold = folding(self.plan.kernel_size, self.plan.group.dimensions)
        butterflies = defaultdict(list)
        for taps in groups:
            butterflies[HADAMARD[len(taps)]].append([n for tap in taps for n in (0, tap)])
        mix = None if np.allclose(rows, np.eye(len(rows)), rtol=0, atol=1e-9) else _sparse(rows)
        # Leave out the modes that no term needs, and the whole step where it would only copy.
        used = np.flatnonzero(abs(coupling).sum(axis=0).reshape(len(rows), -1).sum(axis=0))
        modes = _sparse(filters[used] @ fold.T / (fold**2).sum(axis=1))
        coupling = coupling[:, np.add.outer(np.arange(len(rows)) * len(filters), used).ravel()]
        if modes.nnz <= 3 * len(used):
            joined = _sparse(coupling @ sparse.kron(sparse.eye(len(rows)), modes))
            if _steps(joined) <= _steps(coupling) + len(rows) * _steps(modes):
                return Program(mix, butterflies, None, joined)
        return Program(mix, butterflies, modes, coupling)

    @property
    def multiplications(self) -> int:
        """For each pixel, which is also the number of weights."""
        terms = sum(len(each.fields.channels) * each.terms for each in self.inputs)
        return self.plan.groups * int(np.dot(terms, self.rows))

    @property
    def steps(self) -> int:
        """The loads and stores of the other steps, for each pixel."""
        total = sum(len(each.fields.channels) * _steps(each.collect) for each in self.outputs)
        for fields, terms, (mix, _, modes, coupling), _ in self.inputs:
            taps = fields.kind.size * self.plan.taps
            per_field = (
                2 * taps
                + terms.sum()
                + _steps(mix)
                + _steps(coupling)
                + fields.kind.size * _steps(modes)
            )
            total += len(fields.channels) * per_field
        return self.plan.groups * int(total)


def _grouped(array: np.ndarray, size: int) -> np.ndarray:
    """The first axis in groups of this size, with zeros to fill the last."""
    padded = np.pad(array, [(0, -len(array) % size)] + [(0, 0)] * (array.ndim - 1))
    return padded.reshape(-1, size, *array.shape[1:])


def _sparse(matrix: np.ndarray | Matrix) -> Matrix:
    result = Matrix(matrix, dtype=np.float64)
    result.data[np.abs(result.data) < 1e-8] = 0
    result.eliminate_zeros()
    return result


def _steps(matrix: Matrix | None) -> int:
    return 0 if matrix is None else matrix.nnz + 2 * matrix.shape[0]


programs_of = functools.lru_cache(maxsize=1024)(Programs)
