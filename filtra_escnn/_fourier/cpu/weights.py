"""Where each packed weight lies, and the step that turns them into the transposed plan's.

They are laid out as [group][kind of input][field][term][slot of that term's product][output field].
"""

import functools
import itertools

import numpy as np

from ..._jit.compiler import Target
from ..._jit.flat import vectors
from ..._jit.language import (
    Floats,
    Int,
    Ints,
    Record,
    Stored,
    Table,
    joined,
    kernel,
    lanes,
    loop,
    minimum,
    multiply_add,
    zeros,
)
from ..._jit.program import Span, Step
from ..._jit.sums import Matrix
from ..plan import Plan
from .matrices import matrices_of, transpositions


class Weights:
    def __init__(self, plan: Plan) -> None:
        self._matrices = matrices = matrices_of(plan)
        self.slots = np.zeros(matrices.products, int)  # Of each product.
        self.of_slots = []  # For each kind of output, [slot]: those of the first field.
        for fields, target in zip(plan.targets, matrices.targets, strict=True):
            self.of_slots.append(np.zeros(len(target.products), int))
            for slot, product in enumerate(target.products):
                self.of_slots[-1][slot] = self.slots[product]
                self.slots[product] += len(fields.channels)
        # For each kind of input, [term], and last a whole field's.
        lengths = (self.slots.repeat(np.diff(source.starts)) for source in matrices.sources)
        self.of_terms = [np.append(0, each.cumsum()) for each in lengths]
        kinds = zip(plan.sources, self.of_terms, strict=True)
        sizes = (len(fields.channels) * int(terms[-1]) for fields, terms in kinds)
        *self.of_kinds, self.per_group = itertools.accumulate(sizes, initial=0)
        self.count = plan.groups * self.per_group

    def places(self, source: int, target: int) -> np.ndarray:
        """Of those between the first fields of two kinds, within the input field's."""
        transfer = self._matrices.transfers[source][target]
        return self.of_terms[source][transfer.terms] + self.of_slots[target][transfer.slots]


weights_of = functools.lru_cache(maxsize=1024)(Weights)


class Sparse(Record):
    """A matrix whose rows and columns are places in memory."""

    rows: Int
    targets: Ints
    starts: Ints
    sources: Ints
    factors: Floats


def sparse_record(matrix: Matrix, rows: np.ndarray, columns: np.ndarray, adjoint: bool) -> Stored:
    if adjoint:
        matrix, rows, columns = Matrix(matrix.T), columns, rows
    entries = {"starts": matrix.indptr, "sources": columns[matrix.indices], "factors": matrix.data}
    return Sparse.of(rows=len(rows), targets=rows, **entries)


@kernel
def transfer(matrix: Sparse, source: Floats, target: Floats, count: Int) -> None:
    """At each of its places, so many floats follow each other."""
    targets, starts = matrix.targets, matrix.starts
    sources, factors = matrix.sources, matrix.factors
    for first, mask in vectors(count):
        for row in loop(0, matrix.rows):
            total = [zeros()]
            for i in loop(starts[row], starts[row + 1], carrying=total):
                value = (source + first + sources[i]).load(mask=mask)
                total[0] = multiply_add(value, factors[i], total[0])
            (target + first + targets[row]).store(total[0], mask)


class _Side(Record):
    """The weights between two kinds of field, in one of the two plans."""

    start: Int
    group_step: Int
    field_step: Int
    fields: Int  # Of its inputs.
    places: Ints


class _Pair(Record):
    given: _Side
    made: _Side
    matrix: Sparse  # To a vector for each of the weights that are made.


class _Job(Record):
    pairs: Table[_Pair]
    shares: Int  # The tasks of one group.


@kernel
def _transpose(job: _Job, task: Int, scratch: Floats, given: Floats, made: Floats) -> None:
    """The fields that follow each other on one side lie apart on the other."""
    group, share, shares = task // job.shares, task % job.shares, job.shares
    for pair in job.pairs:
        source, target = pair.given, pair.made
        sources = given + source.start + group * source.group_step
        targets = made + target.start + group * target.group_step
        step, places = target.field_step, target.places
        start, stop = (target.fields * n // shares for n in (share, share + 1))
        for first in loop(start, stop, lanes()):
            count = minimum(stop - first, lanes())
            for field in loop(0, source.fields):
                transfer(pair.matrix, sources + field * source.field_step + first, scratch, count)
                for row in loop(0, pair.matrix.rows):
                    place, values = (
                        targets + first * step + places[row] + field,
                        scratch.vector(row),
                    )
                    for lane in loop(0, count):
                        place[lane * step] = values[lane]


def transposing(
    plan: Plan, target: Target, threads: int, weights: Span, turned: Span, adjoint: bool
) -> Step:
    """The adjoint goes back, from the gradient of the transposed plan's weights."""
    shares = -(-threads // plan.groups) if weights.length > 1 << 14 else 1
    job, scratch = _transposition(plan, target.lanes, shares, adjoint)
    operands = [turned, weights] if adjoint else [weights, turned]
    return Step(_transpose.compile(target), job, plan.groups * shares, threads, operands, scratch)


@functools.lru_cache(maxsize=1024)
def _transposition(plan: Plan, width: int, shares: int, adjoint: bool) -> tuple[Stored, int]:
    pairs, most = [], 0
    for s, t in np.ndindex(len(plan.sources), len(plan.targets)):
        matrix, sides = (
            transpositions(matrices_of(plan))[s][t],
            [(plan, s, t), (plan.transposed, t, s)],
        )
        if adjoint:
            matrix, sides = Matrix(matrix.T), sides[::-1]
        columns = weights_of(sides[0][0]).places(*sides[0][1:])
        record = sparse_record(matrix, np.arange(matrix.shape[0]) * width, columns, False)
        pairs.append(_Pair.of(given=_side(*sides[0]), made=_side(*sides[1]), matrix=record))
        most = max(most, matrix.shape[0])
    return _Job.of(pairs=joined(pairs), shares=shares), most * width


def _side(plan: Plan, source: int, target: int) -> Stored:
    weights = weights_of(plan)
    return _Side.of(
        start=weights.of_kinds[source],
        group_step=weights.per_group,
        field_step=weights.of_terms[source][-1],
        fields=len(plan.sources[source].channels),
        places=weights.places(source, target),
    )
