"""The fixed rule that says where the Triton kernel beats cuDNN.

Costs are femtoseconds on an H100. The kernel's were fitted to random layers, like those of
benchmarks/fourier_rule.py. cuDNN's are about its best in that sweep.
"""

from typing import NamedTuple

from ..problem import Problem
from .frame import MAX_PIXELS
from .tiles import ROWS, blocks, choose_tiles, order_and_orbits


class Costs(NamedTuple):
    itemsize: int
    gathered: int  # for each number that a product gathers
    multiplication: float
    number: int  # that the kernel packs or writes
    dense_forward: float  # for each multiplication
    dense_step: int  # the same, with both gradients


# By how `tl.dot` multiplies; "ieee" stands for bfloat16.
COSTS = {
    "tf32": Costs(4, 500, 4.1, 1000, 5.0, 21),
    "tf32x3": Costs(4, 840, 22, 1500, 15, 75),
    "ieee": Costs(2, 240, 2.3, 950, 2.6, 8),
}
TRANSPOSED_BYTE = 650  # On NCHW, cuDNN transposes both sides in each pass.
# Dense has to take this long, or the card could wait for the kernel's launches. By `has_backward`:
# Python on autograd's own thread has been seen to add 2 ms to a step.
LEAST_WORK = {False: 4 * 10**11, True: 4 * 10**12}
MULTIPROCESSORS = 132


def why_slower(problem: Problem, precision: str, has_backward: bool) -> str | None:
    if problem.plan.kernel_size == 1 or max(problem.stride) > 1:
        return "the GPU kernel gains too little on a 1×1 kernel, or with a stride"
    costs = COSTS[precision]
    dense = _dense_cost(problem, costs, has_backward)
    if dense < LEAST_WORK[has_backward]:
        return "the convolution is too small to repay the launches of the GPU kernel"
    forward = _forward_cost(problem, precision)
    total = forward + (_backward_cost(problem, precision) if has_backward else 0)
    # The backward pass may never come, so the forward one must not lose.
    if 10 * dense < 11 * total or 20 * _dense_cost(problem, costs, False) < 19 * forward:
        return "cuDNN is about as fast, or faster, at this width and kernel size"
    return None


def has_too_many_pixels(problem: Problem) -> bool:
    return _pixels(problem, problem.plan.kernel_size) >= MAX_PIXELS // 2


def _pixels(problem: Problem, margin: int = 0) -> int:
    return problem.batch * (problem.out_size[0] + margin) * (problem.out_size[1] + margin)


def _dense_cost(problem: Problem, costs: Costs, has_backward: bool) -> int:
    plan, rate = problem.plan, costs.dense_step if has_backward else costs.dense_forward
    per_pixel = int(rate * plan.in_size * plan.out_size * plan.taps)
    transposed = 0 if problem.channels_last else sum(problem.numbers()) * (3 if has_backward else 1)
    return _pixels(problem) * per_pixel + transposed * costs.itemsize * TRANSPOSED_BYTE


def _product_cost(problem: Problem, precision: str, pixels: int, orbits: int, terms: int) -> int:
    """Of one with `orbits` columns, which gathers `terms` orbits. Both fill whole tiles."""
    plan, costs = problem.plan, COSTS[precision]
    order = order_and_orbits(plan)[0]
    columns, depth = choose_tiles(order, orbits, terms, costs.itemsize, precision)
    gathered = blocks(terms, depth) * depth * order * plan.taps
    per_row = int(gathered * (costs.gathered + 1.5 * columns * costs.multiplication))
    # However few its programs are, it takes as long as one of them.
    return (pixels * blocks(orbits, columns) + MULTIPROCESSORS * ROWS // 2) * per_row


def _forward_cost(problem: Problem, precision: str) -> int:
    _, in_orbits, out_orbits = order_and_orbits(problem.plan)
    inputs, outputs = problem.numbers()
    product = _product_cost(problem, precision, _pixels(problem), out_orbits, in_orbits)
    return product + COSTS[precision].number * (2 * inputs + outputs)


def _backward_cost(problem: Problem, precision: str) -> int:
    _, in_orbits, out_orbits = order_and_orbits(problem.plan)
    inputs, outputs = problem.numbers()
    framed = _pixels(problem, problem.plan.kernel_size // 2)
    of_input = problem.batch * problem.in_size[0] * problem.in_size[1]
    products = (
        _product_cost(problem, precision, of_input, in_orbits, out_orbits),
        _product_cost(problem, precision, framed, out_orbits, in_orbits),
    )
    return sum(products) + COSTS[precision].number * (3 * inputs + 4 * outputs)
