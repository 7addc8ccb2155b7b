"""The convolution and its two gradients, block by block. Start here to read the kernel."""

from collections.abc import Iterator
from typing import NamedTuple

from ..._jit.flat import clear
from ..._jit.language import (
    Floats,
    Int,
    Record,
    Table,
    Value,
    cases,
    kernel,
    loop,
    when,
    where,
)
from ..._jit.listing import current
from .blocks import Block, Layout
from .chunks import Part, Side
from .multiply import correlate, multiply, multiply_one_pixel, tile_of
from .planes import Cells
from .terms import Chunk


class Task(Record):
    first_block: Int
    end_block: Int
    first_part: Int
    end_part: Int
    sums: Int  # Where its own copy of the weights' gradient starts.


class Sizes(Record):
    """The floats in each piece of a thread's scratch."""

    margin: Int
    planes: Int
    terms: Int
    slots: Int
    spread: Int
    copy: Int
    work: Int


class Job(Record):
    tasks: Table[Task]
    blocks: Table[Block]
    layouts: Table[Layout]
    parts: Table[Part]
    sizes: Sizes
    stretch: Int  # The weights' gradient sums over so many vectors at a time.
    is_one_pixel: Int


class Scratch(NamedTuple):
    planes: Floats  # The input, changed to irreps.
    terms: Floats  # [vector of pixels][field][term]
    slots: Floats  # A plane for each,
    spread: Floats  # and for the gradient of each.
    copy: Floats  # Of a tensor in channels-last.
    work: Floats

    @classmethod
    def within(cls, memory: Floats, sizes: Sizes) -> "Scratch":
        pieces = []
        for size in (getattr(sizes, name) for name in cls._fields):
            pieces.append(memory.part(0, size))
            memory += size
        return cls(pieces[0] + sizes.margin, *pieces[1:])


def load(side: Side, cells: Cells, tensor: Floats, planes: Floats, copy: Floats) -> None:
    tensor += side.first * cells.channel_step
    with when(side.transpose.equals(0)):
        for fields in side.kinds:
            fields.code(fields, cells, tensor, planes)
    with when(side.transpose.differs_from(0)):
        side.transpose(cells, tensor, side.count, copy)
        for fields in side.kinds:
            fields.code(fields, cells, copy, planes)


def store(
    side: Side,
    cells: Cells,
    tensor: Floats,
    planes: Floats,
    copy: Floats,
    bias: Floats,
    addend: Floats,
) -> None:
    start = side.first * cells.channel_step
    tensor, ending = tensor + start, (bias + side.first, addend + start)
    with when(side.transpose.equals(0)):
        for fields in side.kinds:
            fields.code(fields, cells, tensor, planes, *ending)
    with when(side.transpose.differs_from(0)):
        for fields in side.kinds:
            fields.code(fields, cells, copy, planes, *ending)
        side.transpose(cells, tensor, side.count, copy, *ending)


def _each(job: Job, task: Task) -> Iterator[tuple[Value, Block, Layout, Part]]:
    for number in loop(task.first_block, task.end_block):
        block = job.blocks[number]
        for part in loop(task.first_part, task.end_part):
            yield number, block, job.layouts[block.layout], job.parts[part]


def _pieces(count: Value, most: Value | int) -> Iterator[tuple[Value, Value]]:
    """Nearly equal ones: where each starts, and its length."""
    left = [count, (count + most - 1) // most]
    for _ in loop(0, left[1], carrying=left):
        length = (left[0] + left[1] - 1) // left[1]
        yield count - left[0], length
        left[:] = left[0] - length, left[1] - 1


def _tiles(vectors: Value) -> Iterator[tuple[Value, Value]]:
    return _pieces(vectors, tile_of(current().target).vectors)


def _terms(chunk: Chunk, layout: Layout, scratch: Scratch, first: Value, vectors: Value) -> None:
    chunk.code(chunk, layout.window, scratch.planes, scratch.terms, first, vectors, scratch.work)


def _multiply(
    chunk: Chunk,
    layout: Layout,
    weights: Floats,
    scratch: Scratch,
    first: Value,
    vectors: Value,
    adjoint: bool,
) -> None:
    operands = chunk, weights, scratch.terms, scratch.slots.vector(first), layout.outputs.spacing
    for count in cases(vectors, range(1, tile_of(current().target).vectors + 1)):
        multiply(*operands, vectors=count, adjoint=adjoint)


@kernel
def forward(
    job: Job,
    task: Int,
    memory: Floats,
    x: Floats,
    y: Floats,
    weights: Floats,
    bias: Floats,
    residual: Floats,
) -> None:
    scratch = Scratch.within(memory, job.sizes)
    for _, block, layout, part in _each(job, job.tasks[task]):
        own = weights + part.weights
        load(part.inputs, layout.inputs, x + block.input, scratch.planes, scratch.copy)
        for first, vectors in _tiles(layout.window.vectors):
            for chunk in part.chunks:
                _terms(chunk, layout, scratch, first, vectors)
                with when(job.is_one_pixel.equals(0)):
                    _multiply(chunk, layout, own, scratch, first, vectors, adjoint=False)
                with when(job.is_one_pixel.equals(1)):
                    multiply_one_pixel(
                        chunk, own, scratch.terms, scratch.slots, layout.outputs.spacing
                    )
        ending = bias, residual + block.output
        store(part.outputs, layout.outputs, y + block.output, scratch.slots, scratch.copy, *ending)


@kernel
def backward(job: Job, task: Int, memory: Floats, x: Floats, y: Floats, weights: Floats) -> None:
    """From y to x, by each step's adjoint. It never multiplies the zeros between the strides."""
    scratch = Scratch.within(memory, job.sizes)
    for _, block, layout, part in _each(job, job.tasks[task]):
        load(part.outputs, layout.outputs, y + block.output, scratch.slots, scratch.copy)
        clear(scratch.planes, part.inputs.count * layout.inputs.spacing)
        for first, vectors in _tiles(layout.window.vectors):
            for chunk in part.chunks:
                _multiply(
                    chunk, layout, weights + part.weights, scratch, first, vectors, adjoint=True
                )
                _terms(chunk, layout, scratch, first, vectors)
        own = x + block.input
        store(part.inputs, layout.inputs, own, scratch.planes, scratch.copy, own, own)
        store(part.other, layout.overlap, own, scratch.planes, scratch.copy, own, own)


@kernel
def weight_gradient(
    job: Job,
    task: Int,
    memory: Floats,
    x: Floats,
    y: Floats,
    sums: Floats,
    weights: Floats,
    convolved: Floats,
    *,
    convolves: bool,
) -> None:
    """While it has the terms of x, it can also convolve x by some weights."""
    scratch, own = Scratch.within(memory, job.sizes), job.tasks[task]
    for number, block, layout, part in _each(job, own):
        load(part.inputs, layout.inputs, x + block.input, scratch.planes, scratch.copy)
        load(part.outputs, layout.outputs, y + block.output, scratch.spread, scratch.copy)
        for first, vectors in _pieces(layout.window.vectors, job.stretch):
            slots = scratch.spread.vector(first), layout.outputs.spacing
            accumulates = where(number.equals(own.first_block), first, 1)
            for chunk in part.chunks:
                for start, count in _tiles(vectors):
                    tile = scratch._replace(terms=scratch.terms + start * chunk.step)
                    _terms(chunk, layout, tile, first + start, count)
                    if convolves:
                        _multiply(
                            chunk, layout, weights + part.weights, tile, first + start, count, False
                        )
                correlate(
                    chunk,
                    sums + own.sums + part.weights,
                    scratch.terms,
                    *slots,
                    vectors,
                    accumulates,
                )
        if convolves:
            result = convolved + block.output
            store(part.other, layout.outputs, result, scratch.slots, scratch.copy, y, y)
