"""The first maximum of each window, or its last NaN, as in torch. Vectors run along the rows."""

import math

from .._jit import language as jit
from .._jit.language import INT, INT32, Floats, Int, Ints, Record, lanes, loop, where
from .taps import Rows


class Pooling(Record):
    rows: Rows
    padding: Int  # Both along the rows.
    dilation: Int


@jit.kernel
def max_pool(
    job: Pooling,
    task: Int,
    scratch: Floats,
    x: Floats,
    y: Floats,
    indices: Ints,
    *,
    size: int,
    stride: int,
    with_indices: bool,
) -> None:
    rows, padding, dilation = job.rows, job.padding, job.dilation
    sources, total, width = rows.down.sources, rows.total, rows.out_width
    in_width, read = rows.in_width.to(INT32), stride * lanes()
    reach = (width + lanes()) * stride + size * dilation
    start = task * rows.per_task
    end = jit.minimum(start + rows.per_task, rows.count)
    lowest = jit.constant(-math.inf, jit.FLOAT, lanes())
    for number, plane, first, last in rows.between(start, end):
        # Vectors run on into the next rows, except near the ends of the input and of the task.
        is_near = (plane + sources[first] < padding) | (plane + sources[last - 1] + reach > total)
        is_near |= (end - number - 1) * width < lanes()
        for is_masked in jit.cases(where(is_near, 1, 0), range(2)):
            for at in loop(0, width, lanes()):
                lefts = [at * stride - padding + tap * dilation for tap in range(size)]
                columns = [jit.vector_of(range(0, read, stride)) + n.to(INT32) for n in lefts]
                best = [lowest]
                if with_indices:  # Where nothing beats it, the index is the window's first.
                    index = jit.zeros(element=INT32)
                    for column in reversed(columns):
                        index = where(column.is_index_of(in_width), column, index)
                    best.append(index + sources[first].to(INT32))
                for tap in loop(first, last, carrying=best):
                    row = sources[tap]
                    for left, column in zip(lefts, columns, strict=True):
                        places = jit.vector_of(range(read)) + left.to(INT32)
                        mask = places.is_index_of(in_width) if is_masked else None
                        run = (x + plane + row + left).load(read, mask)
                        value = jit.shuffle(range(0, read, stride), run)
                        value = where(column.is_index_of(in_width), value, lowest)
                        _keep_best(best, value, column + row.to(INT32))
                kept = jit.first_lanes(width - at) if is_masked else None
                (y + number * width + at).store(best[0], kept)
                if with_indices:
                    (indices + number * width + at).store(best[1].to(INT), kept)


def _keep_best(best: list[jit.Vector], value: jit.Vector, index: jit.Vector) -> None:
    """`best` holds the maxima so far and, if they are wanted, their indices."""
    is_nan = value.differs_from(value)
    best[1:] = [where((value > best[0]) | is_nan, index, old) for old in best[1:]]
    best[0] = where(is_nan, value, jit.maximum(best[0], value))
