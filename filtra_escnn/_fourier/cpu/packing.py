"""From the filter's rows to the products' weights, and back for their gradient.

The rows are read like a batch of small images, one for each output field, and pass through the
same steps as an input. A sparse matrix then turns their terms into weights.
"""

import functools

import numpy as np

from ..._jit.compiler import Target
from ..._jit.flat import clear
from ..._jit.language import (
    Floats,
    Int,
    Ints,
    Record,
    Stored,
    Table,
    joined,
    kernel,
    loop,
)
from ..._jit.program import Span, Step, whole_lines
from ..plan import Plan
from .chunks import Part, Way, divide
from .matrices import matrices_of
from .passes import Scratch, Sizes
from .planes import (
    BLANK,
    Cells,
    Ending,
    Format,
    transpose_in,
    transpose_out,
)
from .terms import Window
from .weights import Sparse, sparse_record, transfer, weights_of

PLANES = 512  # A part of the filter has about so many numbers in each row.
ROWS = Format(channels_last=True)


class Outputs(Record):
    """As many output fields of one kind as a vector holds."""

    first: Int
    count: Int
    rows: Cells  # As the transposition sees them, with a plane for each channel and tap,
    channels: Cells  # and as step 1 does.
    window: Window
    transfers: Table[Sparse]  # For each kind of input.


class Job(Record):
    parts: Table[Part]
    outputs: Table[Outputs]
    sizes: Sizes
    terms: Ints  # Of one input field of each kind,
    weights: Ints  # and likewise.
    taps: Int
    group_rows: Int  # The floats in one group's part of the filter.
    channels: Int  # Of one group.


@kernel
def _pack(
    job: Job, task: Int, memory: Floats, rows: Floats, weights: Floats, *, adjoint: bool
) -> None:
    part, scratch = job.parts[task], Scratch.within(memory, job.sizes)
    side, planes, terms, copy = part.inputs, scratch.planes, scratch.terms, scratch.copy
    rows += side.first // job.channels * job.group_rows + side.first % job.channels * job.taps
    for outputs in job.outputs:
        window, transposing = outputs.window, (outputs.rows, rows, side.count * job.taps, copy)
        if adjoint:
            clear(planes, side.count * window.spacing)
        else:
            transpose_in(*transposing)
            for fields in side.kinds:
                fields.code(fields, outputs.channels, copy, planes)
        for chunk in part.chunks:
            making = chunk, window, planes, terms, 0, window.vectors, scratch.work
            if not adjoint:
                chunk.code(*making)
            for field in loop(0, chunk.count):
                own = part.weights + chunk.weights + field * job.weights[chunk.kind] + outputs.first
                sides = terms.vector(field * job.terms[chunk.kind]), weights + own
                matrix = outputs.transfers[chunk.kind]
                transfer(matrix, *(sides[::-1] if adjoint else sides), outputs.count)
            if adjoint:
                chunk.code(*making)
        if adjoint:
            for fields in side.kinds:
                fields.code(fields, outputs.channels, copy, planes, copy, copy)
            transpose_out(*transposing, rows, rows, ending=Ending())


def step(
    plan: Plan, target: Target, threads: int, rows: Span, weights: Span, adjoint: bool
) -> Step:
    job, tasks, scratch = _job(plan, target, threads, adjoint)
    return Step(
        _pack.compile(target, adjoint=adjoint), job, tasks, threads, [rows, weights], scratch
    )


@functools.lru_cache(maxsize=1024)
def _job(plan: Plan, target: Target, threads: int, adjoint: bool) -> tuple[Stored, int, int]:
    width, row = target.lanes, plan.in_size * plan.taps
    count = max(-(-row // PLANES), threads // plan.groups)
    way = Way(False, Format(channels_last=False), Ending() if adjoint else None)
    parts = divide(plan, "unpack" if adjoint else "pack", (way,), count, target)
    outputs, most = [], max(len(plan.generators(fields)) for fields in plan.targets)
    for kind, fields in enumerate(plan.targets):
        places = plan.filter_rows(fields).T * row
        cells = len(places) * width
        window = Window.of(
            vectors=len(places),
            spacing=plan.taps * cells,
            taps=np.arange(plan.taps) * cells,
            is_inside=np.ones(plan.taps * cells, bool),
        )
        spacing = plan.taps * cells
        channels = way.format.cells(np.arange(spacing), spacing, spacing, width, blanks=False)
        sources = range(len(plan.sources))
        transfers = joined(
            [_sparse(plan, s, kind, width, parts.term_step, adjoint) for s in sources]
        )
        for first in range(0, places.shape[1], width):
            some = places[:, first : first + width]
            whole = np.pad(some, [(0, 0), (0, width - some.shape[1])], constant_values=BLANK)
            rows = ROWS.cells(whole.ravel(), 1, cells, width, blanks=True)
            outputs.append(
                Outputs.of(
                    first=first,
                    count=some.shape[1],
                    rows=rows,
                    channels=channels,
                    window=window,
                    transfers=transfers,
                )
            )
    sizes = {
        **dict.fromkeys(
            ["planes", "copy"], whole_lines((parts.inputs * plan.taps + width) * most * width)
        ),
        "terms": parts.term_step * most,
        "work": whole_lines(parts.work + most * parts.patches),
    }
    job = Job.of(
        parts=parts.parts,
        outputs=joined(outputs),
        sizes=Sizes.of(margin=0, slots=0, spread=0, **sizes),
        terms=[source.starts[-1] for source in matrices_of(plan).sources],
        weights=[terms[-1] for terms in weights_of(plan).of_terms],
        taps=plan.taps,
        group_rows=plan.rows_shape[0] // plan.groups * row,
        channels=plan.in_size,
    )
    return job, len(parts.parts), sum(sizes.values())


def _sparse(
    plan: Plan, source: int, target: int, width: int, term_step: int, adjoint: bool
) -> Stored:
    matrix = matrices_of(plan).transfers[source][target].matrix
    generators = np.arange(len(plan.generators(plan.targets[target])))
    terms = np.arange(matrices_of(plan).sources[source].starts[-1])
    columns = np.add.outer(generators * term_step, terms * width).ravel()
    return sparse_record(matrix, weights_of(plan).places(source, target), columns, adjoint)
