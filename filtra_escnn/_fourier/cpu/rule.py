"""The fixed rule that says where the CPU kernel beats a dense convolution.

Costs are picoseconds on two cores. They were fitted to the sweep in benchmarks/fourier_rule.py,
with a wrong choice of the kernel counting eight times as much as a wrong choice of dense.
"""

import functools
import operator
from typing import NamedTuple

import torch

from ..._jit import runtime
from ..._torch import bfloat16_instructions, run_while_compiling
from ..keys import plan_from_key
from ..plan import Plan
from ..problem import Problem, product
from .matrices import matrices_of
from .proof import why_wrong
from .weights import weights_of

STEP_COST = 1.8  # A load or a store of the programs, in multiplications.
# For a processor on which nothing was timed. Winograd's method could save dense up to this factor.
SURE_SAVING = 4
# Under autocast, dense runs in 16 bits. These are the most that the instructions could gain.
AUTOCAST_SPEED = {"amx": 8, "avx512": 2, None: 1}[bfloat16_instructions()]
# torch hands a convolution to oneDNN, unless it is of one image with no more numbers than this.
# oneDNN works on channels in blocks, but takes the few channels of a picture as they are.
SMALL_IMAGE, PICTURE_CHANNELS = 20480, 3
NARROW = 4  # With no more channels on one side, the estimates are rougher.


class DenseCosts(NamedTuple):
    call: int
    kind: int  # of field
    convolution_call: int  # beyond a linear layer's
    onednn_call: int
    onednn_product: int  # with 16 lanes, as are the others of vectors
    blas_product: int
    number: int  # of the input and the output
    reordered_number: int  # for oneDNN, from NCHW
    entry: int  # of the filter
    blas_entry: int  # BLAS copies the filter, unless there is only one pixel.
    onednn_entry: int
    mixed_entry: int  # of a layer whose plan takes the whole filter
    patch_entry: int
    transposed_number: int  # of the output, on NCHW
    strided_number: int  # of the input


class KernelCosts(NamedTuple):
    call: int
    kind: int
    product: int
    step: int
    weight: int
    packing_step: int
    mixed_entry: int
    number: int
    channels_last_number: int
    row: int  # of each input channel, on NCHW
    # Beyond a stride of 2, the kernel finds each pixel that it reads, and on NCHW copies it alone.
    gathered_pixel: int
    gathered_number: int
    transposed_number: int


# By whether the layer makes its filter for the call. Those are fitted to a whole training step.
LEAST_WORK = {False: 10_000, True: 100_000}  # Below it, the kernel's tables are not even made.
MARGINS = {False: (12, 13), True: (13, 15)}  # In tenths: for most layers, and for narrow ones.
MICROSECOND = 10**6
DENSE = {
    False: DenseCosts(
        *(7 * MICROSECOND, 0, 7 * MICROSECOND, 49 * MICROSECOND),
        *(6, 11, 42, 280, 60, 81, 870, 300, 1000, 480, 0),
    ),
    True: DenseCosts(
        *(51 * MICROSECOND, 3 * MICROSECOND, 33 * MICROSECOND, 320 * MICROSECOND),
        *(22, 36, 380, 540, 1700, 840, 2500, 1400, 1400, 1300, 610),
    ),
}
KERNEL = {
    False: KernelCosts(17 * MICROSECOND, 260_000, 5, 12, 110, 60, 0, 140, 36, 290, 4000, 200, 110),
    True: KernelCosts(
        140 * MICROSECOND,
        11 * MICROSECOND,
        18,
        47,
        4300,
        6400,
        3000,
        320,
        480,
        2400,
        17000,
        340,
        210,
    ),
}


@run_while_compiling
def counts(key: str) -> tuple[int, int]:
    """The multiplications for each pixel, and the loads and stores of the other steps."""
    return _counts(plan_from_key(key))


@functools.lru_cache(maxsize=1024)
def _counts(plan: Plan) -> tuple[int, int]:
    matrices = matrices_of(plan)
    costs = [source.on_images.cost for source in matrices.sources] + [
        t.cost for t in matrices.targets
    ]
    counts = [len(fields.channels) for fields in plan.sources + plan.targets]
    return weights_of(plan).count, plan.groups * sum(map(operator.mul, costs, counts))


@run_while_compiling
def why_unproven(key: str) -> str | None:
    return why_wrong(matrices_of(plan_from_key(key)))


@run_while_compiling
def cheapest(*keys: str) -> int:
    """Which of a layer's plans costs least. A narrow layer gains too little from a larger group."""
    costs = [work_per_pixel(plan_from_key(key)) for key in keys]
    return costs.index(min(costs))


def work_per_pixel(plan: Plan) -> int:
    """In multiplications."""
    multiplications, steps = _counts(plan)
    return multiplications + int(STEP_COST * steps)


@run_while_compiling
def _leaves_no_doubt(key: str) -> bool:
    plan = plan_from_key(key)
    return _entries(plan) >= SURE_SAVING * work_per_pixel(plan)


def why_slower(problem: Problem, expands: bool) -> str | None:
    plan, pixels = problem.plan, problem.batch * product(problem.out_size)
    if runtime.TARGET.name == "sse":
        return "the kernel has been measured to win only on x86 processors with AVX2"
    if pixels == 0 or _entries(plan) * (pixels + 16) < LEAST_WORK[expands]:
        return "the convolution is too small to repay the call to the kernel"
    if runtime.TARGET.name == "neon" and not _leaves_no_doubt(plan.key):
        return "on Arm, the kernel saves too few multiplications to be sure of a gain"
    lanes = max(runtime.TARGET.lanes, 8)
    dense = _dense_cost(problem, DENSE[expands], lanes)
    margin = MARGINS[expands][min(plan.in_size, plan.out_size) <= NARROW]
    if 10 * dense <= margin * _kernel_cost(problem, KERNEL[expands], lanes):
        return "there are too few channels or pixels to repay the Fourier transforms"
    return None


def _entries(plan: Plan) -> int:
    return plan.groups * plan.taps * plan.in_size * plan.out_size


def _kinds(plan: Plan) -> int:
    return plan.groups * (len(plan.sources) + len(plan.targets))


def _dense_cost(problem: Problem, costs: DenseCosts, lanes: int) -> int:
    plan, (inputs, outputs), is_nchw = problem.plan, problem.numbers(), not problem.channels_last
    entries, pixels = _entries(plan), problem.batch * product(problem.out_size)
    total = costs.call + costs.kind * _kinds(plan) + costs.number * (inputs + outputs)
    total += entries * (costs.entry + (costs.mixed_entry if plan.whole_filter else 0))
    total += costs.convolution_call if problem.stride else 0
    total += costs.strided_number * inputs if product(problem.stride) > 1 else 0
    total += costs.transposed_number * inputs if problem.transposed and is_nchw else 0

    by_onednn = _reaches_onednn(problem)
    if by_onednn:
        total += costs.onednn_call + (costs.onednn_entry * entries if plan.taps > 1 else 0)
    elif pixels > 1:
        total += costs.blas_entry * entries
    # On NCHW, groups that do not fill its blocks become matrix products too.
    has_remainder = plan.groups > 1 and is_nchw and (plan.in_size % 8 or plan.out_size % 8)
    if by_onednn and not has_remainder:
        per_pixel = costs.onednn_product * plan.groups * plan.taps * _padded_pairs(problem, lanes)
        if is_nchw:
            is_picture = plan.in_size <= PICTURE_CHANNELS
            total += costs.reordered_number * (outputs if is_picture else inputs + outputs)
    else:
        per_pixel = costs.blas_product * entries
        if plan.taps > 1:  # Each patch is copied out.
            total += costs.patch_entry * entries // plan.out_size * pixels
    speed = AUTOCAST_SPEED if torch.is_autocast_enabled("cpu") else 1
    return total + per_pixel * 16 // (lanes * speed) * pixels


def _reaches_onednn(problem: Problem) -> bool:
    plan = problem.plan
    if not problem.stride:
        return False
    if problem.batch > 1 or plan.groups > 1 or plan.kernel_size > 3:
        return True
    if problem.transposed:  # Of a volume, torch counts only the first two sides.
        return plan.out_size * product(problem.out_size[:2]) > SMALL_IMAGE
    return plan.in_size * product(problem.in_size[:2]) > SMALL_IMAGE


def _padded_pairs(problem: Problem, lanes: int) -> int:
    """Of channels, as oneDNN rounds them up to its blocks."""
    sizes = problem.plan.in_size, problem.plan.out_size
    inputs, outputs = sizes[::-1] if problem.transposed and problem.channels_last else sizes
    if inputs > PICTURE_CHANNELS and not problem.channels_last:
        inputs += -inputs % lanes
    return inputs * (outputs + -outputs % lanes)


def _kernel_cost(problem: Problem, costs: KernelCosts, lanes: int) -> int:
    plan, stride, (inputs, outputs) = problem.plan, problem.stride, problem.numbers()
    weights, steps = counts(plan.key)
    cells = _cells(problem)
    is_one_pixel = problem.batch * product(problem.out_size) == 1
    total = costs.call + costs.kind * _kinds(plan) + costs.weight * weights
    total += costs.packing_step * steps
    total += costs.mixed_entry * _entries(plan) if plan.whole_filter else 0
    # The products and the programs run on whole vectors and tiles, however few the pixels.
    total += costs.product * weights * 16 // lanes * (1 if is_one_pixel else cells + lanes)
    total += costs.step * steps * 16 // lanes * (cells + 6 * lanes)
    total += costs.transposed_number * inputs if problem.transposed else 0

    pixels_read = cells * product([min(plan.kernel_size, step) for step in stride])
    read = pixels_read * plan.groups * plan.in_size
    total += costs.number * (read + outputs)
    is_gathered = len(stride) > 0 and stride[-1] > 2
    total += costs.gathered_pixel * pixels_read if is_gathered else 0
    if problem.channels_last or not stride:
        return total + costs.channels_last_number * (read + outputs)
    rows = read // _ceiling(problem.in_size[-1], stride[-1])
    return total + costs.row * rows + (costs.gathered_number * read if is_gathered else 0)


def _cells(problem: Problem) -> int:
    """The pixels that it computes. Where the input is wider than the output, it drops some."""
    if not problem.stride:
        return problem.batch
    slices, *sides = problem.out_size
    if problem.transposed and problem.batch == 1:  # Two threads both compute their border.
        slices += min((problem.plan.span - 1) // problem.stride[0], slices)
    inner = [
        max(side, _ceiling(length, step))
        for side, length, step in zip(sides, problem.in_size[1:], problem.stride[1:], strict=True)
    ]
    return problem.batch * slices * product(inner)


def _ceiling(length: int, step: int) -> int:
    return (length + step - 1) // step
