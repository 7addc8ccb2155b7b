"""The matrix products, which keep a tile of sums in registers. They serve every kind of field."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..._jit.compiler import Target
from ..._jit.language import (
    Floats,
    Int,
    Value,
    cases,
    first_lanes,
    kernel,
    lanes,
    loop,
    minimum,
    multiply_add,
    shuffle,
    totals,
    where,
    zeros,
)
from ..._jit.listing import current
from ..._jit.pointers import on_stack
from .terms import Chunk


class Tile(NamedTuple):
    vectors: int
    height: int


def tile_of(target: Target) -> Tile:
    """Its sums take three quarters of the registers."""
    return Tile(3, target.registers // 4)


def _panels(count: Value, most: int) -> Iterator[tuple[Value, int]]:
    """Where each starts, and its height as a constant."""
    for first in loop(0, count, most):
        for height in cases(minimum(count - first, most), range(1, most + 1)):
            yield first, height


@kernel
def multiply(
    chunk: Chunk,
    weights: Floats,
    terms: Floats,
    slots: Floats,
    spacing: Int,
    *,
    vectors: int,
    adjoint: bool,
) -> None:
    """Add the chunk's share to the slots. The adjoint sets the terms from the slots."""
    weights, accumulates = weights + chunk.weights, chunk.is_first.equals(0)
    step = chunk.step
    starts = [terms + step * v for v in range(vectors)]
    sides = (
        lambda line: _moved(starts, line.place),
        lambda line: _moved([slots.vector(v) for v in range(vectors)], line.place * spacing),
    )
    sources, targets = sides[::-1] if adjoint else sides
    for product in chunk.products:
        lines = product.terms, product.slots
        inputs, outputs = lines[::-1] if adjoint else lines
        for first, height in _panels(outputs.length, tile_of(current().target).height):
            own = [outputs[first + i] for i in range(height)]
            start = weights + own[0].weight
            rows = [weights + line.weight if adjoint else start + i for i, line in enumerate(own)]
            sums = [zeros()] * (height * vectors)
            if not adjoint:
                for _ in loop(0, where(accumulates, 1, 0), carrying=sums):
                    sums[:] = [place.load() for line in own for place in targets(line)]
            for line in inputs.each(carrying=sums):
                weight, values = line.weight, [place.load() for place in sources(line)]
                for i, row in enumerate(rows):
                    factor = row[weight].repeated(lanes())
                    for v, value in enumerate(values, i * vectors):
                        sums[v] = multiply_add(value, factor, sums[v])
            for i, line in enumerate(own):
                for v, place in enumerate(targets(line), i * vectors):
                    place.store(sums[v])


def _moved(places: Sequence[Floats], offset: Value) -> list[Floats]:
    return [place + offset for place in places]


@kernel
def multiply_one_pixel(
    chunk: Chunk, weights: Floats, terms: Floats, slots: Floats, spacing: Int
) -> None:
    """One pixel would leave the other lanes idle, so here the vectors run along the weights."""
    weights, accumulates = weights + chunk.weights, chunk.is_first.equals(0)
    held = on_stack(Floats, 4 * lanes())
    for product in chunk.products:
        count = product.slots.length
        for first in loop(0, count, 4 * lanes()):
            rows = weights + product.slots[first].weight
            masks = [first_lanes(count - first - v * lanes()) for v in range(4)]
            sums = [zeros()] * 4
            for line in product.terms.each(carrying=sums):
                for v, mask in enumerate(masks):
                    row = (rows + line.weight).vector(v).load(mask=mask)
                    sums[v] = multiply_add(row, terms[line.place], sums[v])
            for v, total in enumerate(sums):
                held.vector(v).store(total)
            for i in loop(0, minimum(count - first, 4 * lanes())):
                slot = slots + product.slots[first + i].place * spacing
                slot.store(where(accumulates, slot.load(), 0) + held[i])


@kernel
def correlate(
    chunk: Chunk,
    weights: Floats,
    terms: Floats,
    slots: Floats,
    spacing: Int,
    vectors: Int,
    accumulates: Int,
) -> None:
    """The weights' gradient: for each term and slot, the sum of their product over the pixels."""
    weights, term_step = weights + chunk.weights, chunk.step
    for product in chunk.products:
        for top, height in _halving(
            product.terms.length, tile_of(current().target).height * 3 // 4
        ):
            lines = [product.terms[top + i] for i in range(height)]
            rows = [terms + line.place for line in lines]
            for left, width in _halving(product.slots.length, 4):
                columns = [slots + product.slots[left + j].place * spacing for j in range(width)]
                sums = [zeros()] * (height * width)
                for v in loop(0, vectors, carrying=sums):
                    values = [(row + v * term_step).load() for row in rows]
                    for j, column in enumerate(columns):
                        slot = column.vector(v).load()
                        for i, value in enumerate(values):
                            sums[i * width + j] = multiply_add(value, slot, sums[i * width + j])
                found, start = totals(sums), weights + product.slots[left].weight
                for i, line in enumerate(lines):
                    vector, lane = divmod(i * width, lanes())
                    total, place = (
                        shuffle(range(lane, lane + width), found[vector]),
                        start + line.weight,
                    )
                    place.store(total + where(accumulates.equals(0), 0, place.load(width)))


def _halving(count: Value, most: int) -> Iterator[tuple[Value, int]]:
    """Like `_panels`, with fewer heights to compile."""
    done = count * 0
    while most:
        end = count - (count - done) % most
        for first in loop(done, end, most):
            yield first, most
        done, most = end, most // 2
