"""Steps 2 and 3, generated for one kind of field: from its planes to its terms, or back."""

import functools
from typing import NamedTuple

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
    shuffle,
    where,
)
from ..._jit.linear import Index, Read, Write, apply, apply_in_turn, evaluate, reader, writer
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


class Form(NamedTuple):
    """All that the code depends on."""

    steps: Terms
    kernel_size: int
    is_unrolled: bool
    adjoint: bool
    has_whole_rows: bool  # Whether the taps of a row read cells that follow each other.


class _Taps:
    """What one vector of pixels sees. A tap that falls beside the image sees zeros."""

    def __init__(self, window: Window, vector: Value, form: Form) -> None:
        count, self._offsets = form.steps.filtering[0].inputs, window.taps
        self._per_slice = count // form.kernel_size
        self._is_inside = window.is_inside + vector * (self._per_slice * lanes())
        self._row = form.kernel_size if form.has_whole_rows else 1
        # If they are few, they are read once for all the fields.
        firsts, places = range(0, count, self._row), range(self._per_slice)
        self._known = {tap: self._offsets[tap] for tap in firsts if len(firsts) <= 27}
        self._masks = {place: self._load_mask(place) for place in places if len(places) <= 17}

    def _load_mask(self, place: Index) -> Mask:
        return (self._is_inside + place * lanes()).load().differs_from(0)

    def _mask(self, tap: Index) -> Mask:
        place = tap % self._per_slice
        return self._masks[place] if place in self._masks else self._load_mask(place)

    def _offset(self, tap: Index) -> Value:
        return self._known[tap] if tap in self._known else self._offsets[tap]

    def reader(self, plane: Floats) -> Read:
        @functools.cache
        def load(first: Index, beyond: int) -> Vector:
            return (plane + self._offset(first)).vector(beyond).load()

        def read(tap: Index) -> Vector:
            # Two loads serve a whole row, since a shuffle is quicker than an unaligned load.
            if isinstance(tap, int) and (column := tap % self._row):
                pair = load(tap - column, 0), load(tap - column, 1)
                return where(self._mask(tap), shuffle(range(column, column + lanes()), *pair), 0)
            return where(self._mask(tap), load(tap, 0), 0)

        return read


class _Field(NamedTuple):
    """One field, at one vector of pixels."""

    form: Form
    taps: _Taps
    planes: Floats
    spacing: Value
    terms: Floats
    work: Floats  # [channel][mode], and then room for the steps that make the modes.

    def gather(self) -> None:
        mix, filtering, coupling = self.form.steps
        count = filtering[-1].outputs

        def filter_channel(c: Index, write: Write) -> None:
            taps = self.taps.reader(self._plane(c))
            apply_in_turn(filtering, taps, write, self.work.vector(mix.inputs * count))

        @functools.cache
        def modes(c: Index) -> dict[Index, Vector]:
            found: dict[Index, Vector] = {}
            filter_channel(c, found.__setitem__)
            return found

        if self.form.is_unrolled:
            return apply(coupling, lambda i: modes(i // count)[i % count], writer(self.terms))
        for c in loop(0, mix.inputs):
            filter_channel(c, writer(self.work.vector(c * count)))
        apply(coupling, reader(self.work), writer(self.terms))

    def spread(self, patches: Floats) -> None:
        """The adjoint, as far as a value for each channel and tap."""
        mix, filtering, coupling = self.form.steps
        chain, count = [sums.adjoint for sums in reversed(filtering)], filtering[-1].outputs

        def spread_channel(c: Index, modes: Read) -> None:
            taps, work = patches.vector(c * chain[-1].outputs), self.work.vector(mix.inputs * count)
            apply_in_turn(chain, lambda mode: modes(c * count + mode), writer(taps), work)

        if self.form.is_unrolled:
            modes = evaluate(coupling.adjoint, reader(self.terms))
            for channel in range(mix.inputs):
                spread_channel(channel, modes)
            return
        apply(coupling.adjoint, reader(self.terms), writer(self.work))
        for c in loop(0, mix.inputs):
            spread_channel(c, reader(self.work))

    def _plane(self, c: Index) -> Floats:
        return (self.planes + self.spacing * c).in_register()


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
    form: Form,
) -> None:
    """The terms of some vectors of pixels. The adjoint adds their gradient to the planes."""
    size, per_field = form.steps.mix.inputs, form.steps.coupling.outputs
    count, spacing, step = chunk.count, window.spacing, chunk.step
    planes += chunk.first_plane * spacing
    taps_count, patches = form.steps.filtering[0].inputs, work.vector(work_vectors(form.steps))
    for vector in loop(0, vectors):
        taps = _Taps(window, first + vector, form)
        for number in loop(0, count):
            pixels = planes.vector(first + vector) + number * size * spacing
            own = terms.vector(number * per_field) + vector * step
            field = _Field(form, taps, pixels, spacing, own, work)
            if form.adjoint:
                field.spread(patches.vector((vector * count + number) * size * taps_count))
            else:
                field.gather()
    if form.adjoint:
        _add_patches(
            window,
            planes,
            count * size,
            patches,
            first,
            vectors,
            taps=taps_count,
            per_slice=taps_count // form.kernel_size,
        )


@kernel
def _add_patches(
    window: Window,
    planes: Floats,
    count: Int,
    patches: Floats,
    first: Int,
    vectors: Int,
    *,
    taps: int,
    per_slice: int,
) -> None:
    """One tap at a time, since a load stalls if it overlaps a store that was just made."""
    spacing = window.spacing
    for tap in loop(0, taps):
        for vector in loop(0, vectors):
            masks = window.is_inside + ((first + vector) * per_slice + tap % per_slice) * lanes()
            is_inside, pixels = (
                masks.load().differs_from(0),
                planes.vector(first + vector) + window.taps[tap],
            )
            values = patches.vector(vector * count * taps + tap)
            for plane in loop(0, count):
                place = pixels + plane * spacing
                old = place.load()
                place.store(where(is_inside, old + values.vector(plane * taps).load(), old))


def work_vectors(steps: Terms) -> int:
    """The scratch that `make_terms` needs, besides the adjoint's patches."""
    fold, modes = steps.filtering
    return steps.mix.inputs * modes.outputs + fold.outputs
