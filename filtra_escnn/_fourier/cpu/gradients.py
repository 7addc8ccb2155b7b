"""Which passes make the gradients. Each function may use the scratch that follows `spare`.

At stride 1, the input's gradient is itself a convolution, by the transposed plan. That is quicker
than the adjoint, which adds to overlapping pixels, and its terms give the weights' gradient too.
"""

from ..._jit.flat import clearing
from ..._jit.program import Span, Step
from . import packing
from .chunks import FEW_SLOTS
from .matrices import matrices_of
from .proof import why_wrong
from .schedule import Schedule
from .weights import transposing, weights_of


def of_input(ours: Schedule, x: Span, y: Span, weights: Span, spare: Span) -> list[Step]:
    if (other := _transposed(ours)) is None:
        return ours.backward(x, y, weights)
    turned = spare.next(weights_of(other.plan).count)
    return [_transposing(ours, weights, turned, False), *other.forward(y, x, turned)]


def of_rows(ours: Schedule, x: Span, y: Span, rows: Span, spare: Span) -> list[Step]:
    steps, sums = ours.sums(x, y, spare)
    return steps + _unpacking(ours, rows, sums)


def of_both(
    ours: Schedule, x: Span, y: Span, weights: Span, by_x: Span, rows: Span, spare: Span
) -> list[Step]:
    other = _transposed(ours)
    if other is None or not _is_narrow(other):
        return of_input(ours, by_x, y, weights, spare) + of_rows(ours, x, y, rows, spare)
    turned = spare.next(weights_of(other.plan).count)
    sums = turned.next(weights.length)
    steps, turned_sums = other.sums(y, x, sums, turned, by_x)
    steps = [_transposing(ours, weights, turned, False), *steps]
    return [*steps, _transposing(ours, sums, turned_sums, True), *_unpacking(ours, rows, sums)]


def of_a_transposed_layer(
    ours: Schedule, x: Span, y: Span, weights: Span, by_y: Span, rows: Span, spare: Span
) -> list[Step]:
    if not _is_narrow(ours):
        return ours.forward(x, by_y, weights) + of_rows(ours, x, y, rows, spare)
    steps, sums = ours.sums(x, y, spare, weights, by_y)
    return steps + _unpacking(ours, rows, sums)


def _transposed(ours: Schedule) -> Schedule | None:
    problem, plan = ours.problem, ours.plan
    fields = sum(len(fields.channels) for fields in plan.targets)
    # The pixels must repay turning the weights, and the output must not have many more terms.
    repays = ours.pixels >= 8 * fields and plan.out_size <= 3 * plan.in_size
    if set(problem.stride) != {1} or not repays:
        return None
    if why_wrong(matrices_of(plan), transposed=True):
        return None
    padding = tuple(plan.span - 1 - side for side in problem.padding)
    other = problem._replace(
        plan=plan.transposed, padding=padding, in_size=problem.out_size, out_size=problem.in_size
    )
    return Schedule(other, ours.formats[::-1], ours.target, ours.threads)


def _is_narrow(schedule: Schedule) -> bool:
    """Whether making the terms takes enough of the time to be worth sharing."""
    return weights_of(schedule.plan).slots.sum() <= FEW_SLOTS


def _transposing(ours: Schedule, weights: Span, turned: Span, adjoint: bool) -> Step:
    return transposing(ours.plan, ours.target, ours.threads, weights, turned, adjoint)


def _unpacking(ours: Schedule, rows: Span, sums: Span) -> list[Step]:
    step = packing.step(ours.plan, ours.target, ours.threads, rows, sums, adjoint=True)
    # It writes only the rows that determine the others.
    return [clearing(rows, ours.target, ours.threads), step] if ours.plan.whole_filter else [step]
