"""Cuts a layer's channels into parts for the threads, and a part's input fields into chunks."""

import functools
import itertools
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from ..._jit.compiler import Target
from ..._jit.language import Code, Int, Record, Stored, Table, joined
from ..._math.fields import Fields
from ..plan import Plan
from .blocks import odd_lines
from .matrices import matrices_of
from .planes import Ending, Format, SameFields, load, store, transpose_in, transpose_out
from .terms import UNROLLED, Chunk, Form, Line, Product, make_terms, work_vectors
from .weights import weights_of

Use = Literal["forward", "backward", "weight_gradient", "both", "pack", "unpack"]
FEW_SLOTS = 200  # Up to this, making the terms takes as long as multiplying them.
TERM_FLOATS = 2240  # A chunk's terms for one vector of pixels, if they are to stay in L1.
DEPTH, GRADIENT_DEPTH = 64, 24  # Otherwise, the terms that a chunk gives each product.


class Side(Record):
    """Some channels of a tensor, and how they are loaded or stored."""

    first: Int
    count: Int
    kinds: Table[SameFields]
    transpose: Code  # 0 unless the tensor is channels-last.


class Part(Record):
    """Some of one group's inputs, and some of its outputs."""

    inputs: Side
    outputs: Side
    other: Side  # A pass may go over one of those in a second way.
    chunks: Table[Chunk]
    weights: Int  # Where its group's start.


class Way(NamedTuple):
    """How a pass uses one side."""

    is_output: bool
    format: Format
    stores: Ending | None = None  # None if it loads.


class Parts(NamedTuple):
    parts: Stored
    # The most that one has, and the floats of scratch for one vector of pixels.
    inputs: int
    outputs: int
    slots: int
    term_step: int
    patches: int
    work: int  # For any number of vectors.


@functools.lru_cache(maxsize=1024)
def divide(
    plan: Plan,
    use: Use,
    ways: tuple[Way, ...],
    count: int,
    target: Target,
    has_whole_rows: bool = False,
) -> Parts:
    """Into at most so many parts for each group. They write different channels."""
    cutter, by_output = _Cutter(plan, use, target, has_whole_rows), use in ("forward", "both")
    inputs = _ranges(plan.sources, plan.in_size, 1 if by_output else count)
    outputs = _ranges(plan.targets, plan.out_size, count if by_output else 1)
    shared = [
        (pair, cutter.chunks(*pair), [cutter.kinds(way, pair[way.is_output]) for way in ways])
        for pair in itertools.product(inputs, outputs)
    ]
    parts, sizes = [], (plan.in_size, plan.out_size)
    for group, (pair, chunks, kinds) in itertools.product(range(plan.groups), shared):
        sides = [
            Side.of(
                first=group * sizes[way.is_output] + pair[way.is_output].start,
                count=len(pair[way.is_output]),
                kinds=records,
                transpose=_transposition(way, target),
            )
            for way, records in zip(ways, kinds, strict=True)
        ]
        named = dict(zip(["inputs", "outputs", "other"], itertools.cycle(sides), strict=False))
        parts.append(Part.of(**named, chunks=chunks, weights=group * weights_of(plan).per_group))
    slots = max(len(cutter.slots(own)[0]) for own in outputs)
    work = max(map(work_vectors, cutter.steps)) * target.lanes
    return Parts(
        joined(parts),
        max(map(len, inputs)),
        max(map(len, outputs)),
        slots,
        cutter.term_step,
        cutter.patches,
        work,
    )


def _transposition(way: Way, target: Target) -> int:
    if not way.format.channels_last:
        return 0
    if way.stores is None:
        return transpose_in.compile(target)
    return transpose_out.compile(target, ending=way.stores)


def _ranges(side: Sequence[Fields], size: int, count: int) -> list[range]:
    """Nearly equal ranges of channels, each of which holds a range of each kind's fields."""
    objections = np.zeros(size + 1, int)
    for fields in side:
        # A cut must not fall among a field's channels, nor between fields that are out of order.
        lowest = np.minimum.accumulate(fields.channels.min(axis=1)[::-1])[::-1]
        np.add.at(objections, lowest + 1, 1)
        np.add.at(objections, fields.channels.max(axis=1) + 1, -1)
    allowed = np.flatnonzero(objections.cumsum() == 0)
    ends = np.unique(allowed[allowed.searchsorted(np.arange(count + 1) * size // count)])
    return [range(*pair) for pair in itertools.pairwise(ends.tolist())]


def _fields_in(fields: Fields, channels: range) -> range:
    first = fields.channels[:, 0]
    return range(int((first < channels.start).sum()), int((first < channels.stop).sum()))


class _Cutter:
    def __init__(self, plan: Plan, use: Use, target: Target, has_whole_rows: bool) -> None:
        self.plan, self.use, self.target, self.has_whole_rows = plan, use, target, has_whole_rows
        self.matrices, self.weights = matrices_of(plan), weights_of(plan)
        self.packs = use in ("pack", "unpack")
        self.steps = [s.on_filters if self.packs else s.on_images for s in self.matrices.sources]
        kinds = range(len(self.steps))
        self.per_chunk = [min(self._chunk_size(k), len(plan.sources[k].channels)) for k in kinds]
        terms = max(self.per_chunk[k] * self.steps[k].coupling.outputs for k in kinds)
        self.term_step = odd_lines(terms * target.lanes)
        self.is_adjoint = use in ("backward", "unpack")
        planes = max(self.per_chunk[k] * plan.sources[k].kind.size for k in kinds)
        self.patches = planes * plan.taps * target.lanes * self.is_adjoint

    def _chunk_size(self, kind: int) -> int:
        """Terms that few slots use should stay in L1. With many, a longer sum saves more."""
        starts, slots = self.matrices.sources[kind].starts, int(self.weights.slots.sum())
        terms, depth = max(int(starts[-1]), 1), max(int(np.diff(starts).max()), 1)
        if self.use in ("weight_gradient", "both"):
            return max(1, GRADIENT_DEPTH // depth)
        if self.packs or slots <= FEW_SLOTS:
            return max(1, TERM_FLOATS // (self.target.lanes * terms))
        return max(1, DEPTH // depth)

    def kinds(self, way: Way, channels: range) -> Stored:
        """The fields among some channels, with the code that loads or stores them."""
        if way.is_output:
            side, stores = self.plan.targets, [target.collect for target in self.matrices.targets]
        else:
            side, stores = self.plan.sources, [steps.mix.adjoint for steps in self.steps]
        records, first, step = [], 0, way.format.step
        for fields, sums in zip(side, stores, strict=True):
            if way.stores is None:
                code = load.compile(self.target, sums=sums.adjoint, step=step)
            else:
                ending = Ending() if way.format.channels_last else way.stores
                code = store.compile(
                    self.target, sums=sums, step=step, is_halved=way.format.is_halved, ending=ending
                )
            own = _fields_in(fields, channels)
            table = fields.channels[own.start : own.stop] - channels.start
            records.append(
                SameFields.of(code=code, count=len(own), channels=table, first_plane=first)
            )
            first += len(own) * sums.inputs
        return joined(records)

    def chunks(self, inputs: range, outputs: range) -> Stored:
        chunks: list[Stored] = []
        slots, plane = [] if self.packs else self._runs_of_slots(outputs), 0
        for kind, (fields, steps) in enumerate(zip(self.plan.sources, self.steps, strict=True)):
            is_unrolled = steps.cost <= UNROLLED and not self.packs
            adjoint, size = self.is_adjoint, self.plan.kernel_size
            # Only AVX-512 shifts across two vectors in one instruction.
            has_rows = self.has_whole_rows and not adjoint and size <= self.target.lanes == 16
            form = Form(steps, size, is_unrolled, adjoint, has_rows)
            code = make_terms.compile(self.target, form=form)
            products = functools.cache(functools.partial(self._products, kind, slots))
            own = _fields_in(fields, inputs)
            for first in own[:: self.per_chunk[kind]]:
                count = min(self.per_chunk[kind], own.stop - first)
                chunk = Chunk.of(
                    code=code,
                    kind=kind,
                    count=count,
                    first_plane=plane,
                    step=self.term_step,
                    products=products(count, not chunks),
                    weights=self.weights.of_kinds[kind] + first * self.weights.of_terms[kind][-1],
                    is_first=not chunks,
                )
                chunks.append(chunk)
                plane += count * fields.kind.size
        return joined(chunks)

    def slots(self, outputs: range) -> tuple[np.ndarray, np.ndarray]:
        """The product of each, and its weight among that product's."""
        products, weights = [], []
        for kind, fields in enumerate(self.plan.targets):
            own = np.array(_fields_in(fields, outputs), int)
            products.append(np.tile(self.matrices.targets[kind].products, len(own)))
            weights.append(np.add.outer(own, self.weights.of_slots[kind]).ravel())
        return np.concatenate(products), np.concatenate(weights)

    def _runs_of_slots(self, outputs: range) -> list[tuple[int, Stored]]:
        """Those of one product whose weights follow each other."""
        products, weights = self.slots(outputs)
        order = np.lexsort([weights, products])
        breaks = np.flatnonzero((np.diff(products[order]) != 0) | (np.diff(weights[order]) != 1))
        runs = np.split(order, breaks + 1)
        return [(products[run[0]], Line.table(place=run, weight=weights[run])) for run in runs]

    def _products(
        self, kind: int, slots: list[tuple[int, Stored]], count: int, is_first: bool
    ) -> Stored:
        """For a chunk of so many fields. The first also clears the slots that it does not reach."""
        starts, weights = self.matrices.sources[kind].starts, self.weights.of_terms[kind]
        fields, products = np.arange(count)[:, None], []
        for product, lines in slots:
            terms = np.arange(starts[product], starts[product + 1])
            if len(terms) or is_first:
                places = (fields * starts[-1] + terms) * self.target.lanes
                table = Line.table(place=places, weight=fields * weights[-1] + weights[terms])
                products.append(Product.of(terms=table, slots=lines))
        return joined(products)
