"""Kernels on floats that follow each other, whatever they stand for."""

from collections.abc import Iterator

from .compiler import Target
from .control import loop, when
from .kernel import kernel
from .pointers import Floats
from .program import Span, Step
from .records import Record
from .values import Int, Mask, Value, first_lanes, lanes, minimum, zeros

SHARE = 1 << 14  # The floats of one task.


def pieces(count: Value, width: int) -> Iterator[tuple[Value, Value | None]]:
    """Whole vectors, and then any that is left: where each starts, and the length of the last."""
    whole = count - count % width
    for start in loop(0, whole, width):
        yield start, None
    if width > 1:
        with when(whole < count):
            yield whole, count - whole


def vectors(count: Value) -> Iterator[tuple[Value, Mask | None]]:
    """The same, with a mask for the last."""
    for start, left in pieces(count, lanes()):
        yield start, None if left is None else first_lanes(left)


@kernel
def clear(floats: Floats, count: Int) -> None:
    for start, mask in vectors(count):
        (floats + start).store(zeros(), mask)


class _Job(Record):
    count: Int
    copies: Int


@kernel
def _clear(job: _Job, task: Int, scratch: Floats, floats: Floats) -> None:
    clear(floats + task * SHARE, minimum(job.count - task * SHARE, SHARE))


@kernel
def _add_up(job: _Job, task: Int, scratch: Floats, floats: Floats) -> None:
    total = floats + task * SHARE
    for copy in loop(1, job.copies):
        more = total + copy * job.count
        for start, mask in vectors(minimum(job.count - task * SHARE, SHARE)):
            place = total + start
            place.store(place.load(mask=mask) + (more + start).load(mask=mask), mask)


def _step(code: kernel, floats: Span, copies: int, target: Target, threads: int) -> Step:
    count = floats.length // copies
    job = _Job.of(count=count, copies=copies)
    return Step(code.compile(target), job, -(-count // SHARE), threads, [floats])


def clearing(floats: Span, target: Target, threads: int) -> Step:
    return _step(_clear, floats, 1, target, threads)


def adding_up(floats: Span, copies: int, target: Target, threads: int) -> list[Step]:
    """Its equal parts are added to the first, in order."""
    return [_step(_add_up, floats, copies, target, threads)] if copies > 1 else []
