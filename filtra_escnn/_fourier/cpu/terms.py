"""Steps 2 and 3, generated for one kind of field: from its planes to its terms, or back."""

import functools
from collections.abc import Callable
from functools import partial

from ..._jit.language import (
    Bytes,
    Code,
    Floats,
    Int,
    Ints,
    Mask,
    Record,
    Table,
    Value,
    Vector,
    kernel,
    lanes,
    loop,
    where,
)
from ..._jit.linear import Index, Write, apply, apply_in_turn, evaluate, reader, writer
from .matrices import Terms

UNROLLED = 600  # Beyond so many instructions for a field, the code loops over its channels.


class Window(Record):
    """How some pixels of the output see the input's planes."""

    vectors: Int  # Of those pixels.
    spacing: Int  # From one plane to the next.
    taps: Ints  # From a pixel to the cell that each tap reads.
    is_inside: Bytes  # [vector, tap within a slice, lane]


class Line(Record):
    """A term or a slot. The weight between two is at the sum of their `weight`s."""

    place: Int  # A term's, among those of one vector of pixels; or the number of a slot's plane.
    weight: Int


class Product(Record):
    terms: Table[Line]
    slots: Table[Line]  # Their weights follow each other.


class Chunk(Record):
    """Some input fields of one kind, whose terms are made and used while they are in the cache."""

    code: Code  # Their `make_terms`.
    kind: Int
    count: Int
    first_plane: Int
    step: Int  # From one vector's terms to the next.
    products: Table[Product]
    weights: Int  # Where theirs start.
    is_first: Int


class _Taps:
    """What one vector of pixels sees. A tap that falls beside the image sees zeros."""

    def __init__(self, window: Window, vector: Value, taps: int, per_slice: int) -> None:
        self._offsets, self._per_slice = window.taps, per_slice
        self._is_inside = window.is_inside + vector * (per_slice * lanes())
        # If they are few, they are read once for all the fields.
        self._known = {tap: self._offsets[tap] for tap in range(taps) if taps <= 27}
        self._masks = {tap: self._mask(tap) for tap in range(per_slice) if per_slice <= 17}

    def _mask(self, place: Index) -> Mask:
        return (self._is_inside + place * lanes()).load().differs_from(0)

    def _find(self, tap: Index) -> tuple[Value, Mask]:
        place = tap % self._per_slice
        offset = self._known[tap] if tap in self._known else self._offsets[tap]
        return offset, self._masks[place] if place in self._masks else self._mask(place)

    def read(self, plane: Floats, tap: Index) -> Vector:
        offset, is_inside = self._find(tap)
        return where(is_inside, (plane + offset).load(), 0)

    def add(self, plane: Floats, tap: Index, value: Vector) -> None:
        offset, is_inside = self._find(tap)
        old = (plane + offset).load()
        (plane + offset).store(where(is_inside, old + value, old))


@kernel
def make_terms(
    chunk: Chunk,
    window: Window,
    planes: Floats,
    terms: Floats,
    first: Int,
    vectors: Int,
    work: Floats,
    *,
    steps: Terms,
    per_slice: int,
    unrolled: bool,
    adjoint: bool,
) -> None:
    """The terms of some vectors of pixels. The adjoint adds their gradient to the planes."""
    size, count, spacing = steps.mix.inputs, chunk.count, window.spacing
    planes, step = planes + chunk.first_plane * spacing, chunk.step
    for vector in loop(0, vectors):
        taps = _Taps(window, first + vector, steps.filtering[0].inputs, per_slice)
        for field in loop(0, count):
            own = terms.vector(field * steps.coupling.outputs) + vector * step
            pixels = planes.vector(first + vector) + field * size * spacing
            plane = partial(lambda start, c: (start + spacing * c).in_register(), pixels)
            (_spread_terms if adjoint else _gather_terms)(steps, unrolled, own, taps, plane, work)


def _gather_terms(
    steps: Terms,
    unrolled: bool,
    terms: Floats,
    taps: _Taps,
    plane: Callable[[Index], Floats],
    work: Floats,
) -> None:
    size, count = steps.mix.inputs, steps.filtering[-1].outputs

    def filter_channel(c: Index, write: Write) -> None:
        apply_in_turn(
            steps.filtering, partial(taps.read, plane(c)), write, work.vector(size * count)
        )

    if unrolled:

        @functools.cache
        def modes(c: int) -> dict[Index, Vector]:
            found: dict[Index, Vector] = {}
            filter_channel(c, found.__setitem__)
            return found

        return apply(steps.coupling, lambda i: modes(i // count)[i % count], writer(terms))
    for c in loop(0, size):
        filter_channel(c, writer(work.vector(c * count)))
    apply(steps.coupling, reader(work), writer(terms))


def _spread_terms(
    steps: Terms,
    unrolled: bool,
    terms: Floats,
    taps: _Taps,
    plane: Callable[[Index], Floats],
    work: Floats,
) -> None:
    size, count = steps.mix.inputs, steps.filtering[-1].outputs
    chain = [sums.adjoint for sums in reversed(steps.filtering)]
    if unrolled:
        modes = evaluate(steps.coupling.adjoint, reader(terms))
    else:
        apply(steps.coupling.adjoint, reader(terms), writer(work))
        modes = reader(work)
    for c in range(size) if unrolled else loop(0, size):
        own = partial(lambda first, m: modes(first + m), c * count)
        apply_in_turn(chain, own, partial(taps.add, plane(c)), work.vector(size * count))


def work_vectors(steps: Terms) -> int:
    """The scratch that `make_terms` needs."""
    fold, modes = steps.filtering
    return steps.mix.inputs * modes.outputs + fold.outputs
