"""Applies taps down the columns and then along the rows, to a band of rows at a time.

The band waits in the scratch as square tiles. Transposing those makes vectors of each column, so
that any taps along the rows are sums of whole vectors too.
"""

from collections.abc import Iterator

from .._jit import language as jit
from .._jit.language import Floats, Int, Record, Value, lanes, loop
from .._jit.program import LINE
from .taps import BAND, Rows, StoredTaps


class Resampling(Record):
    rows: Rows
    across: StoredTaps


@jit.kernel
def resample(job: Resampling, task: Int, scratch: Floats, x: Floats, y: Floats) -> None:
    rows = job.rows
    in_width, out_width, total = rows.in_width, rows.out_width, rows.total
    down, across = ((taps.sources, taps.factors) for taps in (rows.down, job.across))
    starts, before, after = job.across.starts, scratch, scratch + _whole(in_width, BAND) * BAND
    start = task * rows.per_task
    end = jit.minimum(start + rows.per_task, rows.count)
    for top in loop(start, end, BAND):
        bottom, wide = jit.minimum(top + BAND, end), 2 * lanes()
        for number, plane, first, last in rows.between(top, bottom):
            for at, mask in _along(in_width, wide, room=total - plane - down[0][last - 1]):
                mixed = _weighted_sum(x + plane + at, *down, first, last, wide, mask)
                for half in 0, lanes():
                    vector = jit.shuffle(range(half, half + lanes()), mixed)
                    (before + at * BAND + half * BAND).vector(number - top).store(vector)
        _transpose(before, in_width)
        for at in loop(0, out_width):
            column = _weighted_sum(before, *across, starts[at], starts[at + 1], BAND)
            (after + at * BAND).store(column)
            for line in range(0, BAND, LINE):  # The band's output is written all at once.
                (y + top * out_width + at * BAND + line).prefetch()
        _transpose(after, out_width)
        for number in loop(top, bottom):
            for at, mask in _along(out_width, lanes(), room=(end - number) * out_width):
                vector = (after + at * BAND).vector(number - top).load()
                (y + number * out_width + at).store(vector, mask)


def scratch_for(widths: tuple[int, int]) -> int:
    return sum(width + -width % BAND for width in widths) * BAND


def _weighted_sum(
    x: Floats,
    sources: jit.Ints,
    factors: Floats,
    first: Value,
    last: Value,
    width: int,
    mask: jit.Mask | None = None,
) -> jit.Vector:
    total = [jit.zeros(width)]
    for tap in loop(first, last, carrying=total):
        total[0] = jit.multiply_add((x + sources[tap]).load(width, mask), factors[tap], total[0])
    return total[0]


def _along(width: Value, step: int, room: Value) -> Iterator[tuple[Value, jit.Mask | None]]:
    """The vectors of a row. The last needs no mask if there is room for it to run on."""
    for is_masked in jit.cases(jit.where(room < _whole(width, step), 1, 0), range(2)):
        for at in loop(0, width, step):
            yield at, jit.first_lanes(width - at, step) if is_masked else None


def _whole(width: Value, step: int) -> Value:
    return (width + (step - 1)) // step * step


@jit.kernel
def _transpose(band: Floats, width: Int) -> None:
    for at in loop(0, width, lanes()):
        for tile in loop(0, BAND, lanes()):
            corner = band + at * BAND + tile
            places = [corner + row * BAND for row in range(lanes())]
            columns = jit.transposed([place.load() for place in places])
            for place, column in zip(places, columns, strict=True):
                place.store(column)
