"""The way between a tensor and *planes*: scratch in which each channel's pixels follow each other.

A table says where each cell of a plane lies in the tensor. Strides, padding and memory formats are
all in that table, so no other kernel knows of them. Steps 1 and 5 are applied on the way.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._jit.flat import vectors
from ..._jit.language import (
    Bytes,
    Code,
    Floats,
    Int,
    Ints,
    Mask,
    Record,
    Stored,
    Table,
    Value,
    Vector,
    first_lanes,
    kernel,
    lanes,
    larger,
    loop,
    maximum,
    shuffle,
    transposed,
    vector_of,
    when,
    where,
    zeros,
)
from ..._jit.linear import Index, Read, apply, evaluate
from ..._jit.sums import Sums

BLANK = -1  # The place of a cell that is not in the tensor.
WIDEST_STEP = 4  # Pixels that lie further apart are copied one by one.


class CellRun(Record):
    cell: Int
    place: Int
    count: Int


class Cells(Record):
    """If channels come last, the runs are of a transposed copy, and the other tables make that."""

    runs: Table[CellRun]
    run_step: Int  # From one channel to the next, where the runs are,
    channel_step: Int  # in the tensor,
    spacing: Int  # and in the planes.
    row: Int  # From a cell of the output to the one below it.
    squares: Ints  # The first cell of each vector that is copied.
    places: Ints
    is_inside: Bytes


class SameFields(Record):
    """Those of one kind, and their `load` or `store`."""

    code: Code
    count: Int
    channels: Ints  # [field, channel]
    first_plane: Int


class Format(NamedTuple):
    channels_last: bool
    step: int = 1  # From one cell of a run to the next.
    is_halved: bool = False  # Then the runs are the even rows, and their places are doubled.

    def cells(
        self,
        places: np.ndarray,
        channel_step: int,
        spacing: int,
        width: int,
        blanks: bool,
        row: int = 0,
    ) -> Stored:
        """`places` fill whole vectors of this width. `blanks` says that those are to be zeros."""
        is_inside = places != BLANK
        steps = {"channel_step": channel_step, "spacing": spacing, "row": row}
        if self.channels_last:
            squares = np.flatnonzero(blanks | is_inside.reshape(-1, width).any(axis=1)) * width
            runs = CellRun.table(
                cell=squares[:1], place=squares[:1], count=squares[-1:] + width - squares[:1]
            )
            tables = {"squares": squares, "places": np.maximum(places, 0), "is_inside": is_inside}
            return Cells.of(runs=runs, run_step=spacing, **steps, **tables)
        goes_on = (is_inside[1:] == is_inside[:-1]) & (np.diff(places) == self.step * is_inside[1:])
        ends = np.append(np.flatnonzero(~goes_on) + 1, len(places))
        starts = np.append(0, ends[:-1])
        is_kept = blanks | is_inside[starts]
        starts, ends = starts[is_kept], ends[is_kept]
        runs = CellRun.table(cell=starts, place=places[starts], count=ends - starts)
        return Cells.of(
            runs=runs, run_step=channel_step, **steps, squares=(), places=(), is_inside=()
        )


class Ending(NamedTuple):
    """What is done to a result on its way to the tensor. The addend is laid out like that."""

    has_bias: bool = False
    has_addend: bool = False
    rectifies: bool = False

    def apply(self, value: Vector, bias: Value, addend: Floats, mask: Mask | None) -> Vector:
        value = value + bias if self.has_bias else value
        value = value + addend.load(value.width, mask) if self.has_addend else value
        return maximum(value, 0) if self.rectifies else value


class _Piece(NamedTuple):
    """A vector of cells, and the floats that it spans in the tensor."""

    cell: Value
    place: Value
    width: int
    step: int
    mask: Mask | None

    def load(self, floats: Floats) -> Vector:
        span = floats.load(self.width * self.step, self.mask)
        return shuffle(np.arange(lanes()) % self.width * self.step, span)

    def store(
        self, floats: Floats, value: Vector, ending: Ending, bias: Value, addend: Floats
    ) -> None:
        span = np.arange(self.width * self.step)
        value = ending.apply(shuffle(span // self.step, value), bias, addend, self.mask)
        if self.step > 1:  # The pixels in between are this thread's too.
            is_own = vector_of(span % self.step).equals(0)
            value = where(is_own, value, floats.load(len(span), self.mask))
        floats.store(value, self.mask)


def _pieces(run: CellRun, step: int) -> Iterator[_Piece]:
    first, place, count = run.cell, run.place, run.count
    with when(place.differs_from(BLANK)):
        if step > WIDEST_STEP:
            for i in loop(0, count):
                yield _Piece(first + i, place + i * step, 1, 1, None)
            return
        # With a step, even a whole vector reaches beyond the run's last pixel.
        whole = (count - int(step > 1)) // lanes() * lanes()
        for i in loop(0, whole, lanes()):
            yield _Piece(first + i, place + i * step, lanes(), step, None)
        with when(whole < count):
            mask = first_lanes((count - whole - 1) * step + 1, lanes() * step)
            yield _Piece(first + whole, place + whole * step, lanes(), step, mask)


class _Field:
    """Where one field's channels and planes lie."""

    def __init__(
        self, fields: SameFields, number: Value, cells: Cells, planes: Floats, sums: Sums
    ) -> None:
        """`sums` go from the channels to the planes, or would."""
        self.channels, self._step = fields.channels + number * sums.inputs, cells.run_step
        self.spacing = cells.spacing
        self.planes = planes + (fields.first_plane + number * sums.outputs) * self.spacing
        self._known = [self.channels[c] * self._step for c in range(sums.inputs) if sums.nodes]

    def channel(self, c: Index) -> Value:
        return self._known[c] if isinstance(c, int) else self.channels[c] * self._step

    def load(self, piece: _Piece, sums: Sums, tensor: Floats) -> None:
        source, planes = (
            (tensor + piece.place).in_register(),
            (self.planes + piece.cell).in_register(),
        )
        apply(
            sums,
            lambda c: piece.load(source + self.channel(c)),
            lambda i, value: (planes + self.spacing * i).store(value),
        )

    def store(
        self,
        piece: _Piece,
        sums: Sums,
        tensor: Floats,
        ending: Ending,
        bias: Floats,
        addend: Floats,
    ) -> None:
        planes = (self.planes + piece.cell).in_register()
        target, addend = ((floats + piece.place).in_register() for floats in (tensor, addend))

        def write(c: Index, value: Vector) -> None:
            place, shift = self.channel(c), bias[self.channels[c]] if ending.has_bias else value
            piece.store(target + place, value, ending, shift, addend + place)

        apply(sums, lambda i: (planes + self.spacing * i).load(), write)

    def store_halved(
        self, piece: _Piece, row: Value, sums: Sums, tensor: Floats, ending: Ending, bias: Floats
    ) -> None:
        """The largest of each 2×2 pixels. A bias and a ReLU may as well come after that."""

        def channels_at(cell: Value) -> Read:
            planes = (self.planes + cell).in_register()
            return evaluate(sums, lambda i: (planes + self.spacing * i).load())

        upper, lower = channels_at(piece.cell), channels_at(piece.cell + row)
        evens, odds = range(0, lanes(), 2), range(1, lanes(), 2)
        mask = None if piece.mask is None else shuffle(evens, piece.mask)
        target = (tensor + piece.place // 2).in_register()
        for c in range(sums.outputs):
            columns = larger(upper(c), lower(c))
            value = larger(shuffle(evens, columns), shuffle(odds, columns))
            shift = bias[self.channels[c]] if ending.has_bias else value
            (target + self.channel(c)).store(ending.apply(value, shift, target, mask), mask)


@kernel
def load(
    fields: SameFields, cells: Cells, tensor: Floats, planes: Floats, *, sums: Sums, step: int
) -> None:
    """planes = sums · channels. It may fill up to a vector of cells beyond the last."""
    for number in loop(0, fields.count):
        field = _Field(fields, number, cells, planes, sums)
        for run in cells.runs:
            with when(run.place.equals(BLANK)):
                for i in loop(0, sums.outputs):
                    for cell in loop(run.cell, run.cell + run.count, lanes()):
                        (field.planes + field.spacing * i + cell).store(zeros())
            for piece in _pieces(run, step):
                field.load(piece, sums, tensor)


@kernel
def store(
    fields: SameFields,
    cells: Cells,
    tensor: Floats,
    planes: Floats,
    bias: Floats,
    addend: Floats,
    *,
    sums: Sums,
    step: int,
    is_halved: bool,
    ending: Ending,
) -> None:
    """channels = sums · planes. The addend may be the tensor itself."""
    for number in loop(0, fields.count):
        field = _Field(fields, number, cells, planes, sums.adjoint)
        for run in cells.runs:
            for piece in _pieces(run, step):
                if is_halved:
                    field.store_halved(piece, cells.row, sums, tensor, ending, bias)
                else:
                    field.store(piece, sums, tensor, ending, bias, addend)


@kernel
def transpose_in(cells: Cells, tensor: Floats, channels: Int, copy: Floats) -> None:
    """From channels-last. It fills the copy's planes up to a whole vector of channels."""
    spacing = cells.run_step
    for square in loop(0, cells.squares.length):
        cell = cells.squares[square]
        places, is_inside = cells.places + cell, (cells.is_inside + cell).load().differs_from(0)
        for first, mask in vectors(channels):
            pixels = [(tensor + first + places[i]).load(mask=mask) for i in range(lanes())]
            plane = copy + cell + first * spacing
            for row in transposed(pixels):
                plane.store(where(is_inside, row, 0))
                plane += spacing


@kernel
def transpose_out(
    cells: Cells,
    tensor: Floats,
    channels: Int,
    copy: Floats,
    bias: Floats,
    addend: Floats,
    *,
    ending: Ending,
) -> None:
    spacing = cells.run_step
    for square in loop(0, cells.squares.length):
        cell = cells.squares[square]
        places, is_inside = cells.places + cell, cells.is_inside + cell
        for first, mask in vectors(channels):
            shift = (bias + first).load(mask=mask) if ending.has_bias else zeros()
            rows = [(copy + cell + (first + i) * spacing).load() for i in range(lanes())]
            for i, pixel in enumerate(transposed(rows)):
                with when(is_inside[i].differs_from(0)):
                    place = places[i] + first
                    (tensor + place).store(ending.apply(pixel, shift, addend + place, mask), mask)
