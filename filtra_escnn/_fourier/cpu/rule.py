"""The fixed rule that says where the CPU kernel beats a dense convolution.

Costs are counted in multiplications of the dense convolution. They were fitted to the sweep in
benchmarks/fourier_rule.py, and the margins lean towards dense.
"""

from typing import NamedTuple

import torch

from ..._torch import bfloat16_instructions, run_while_compiling
from ..keys import plan_from_key
from ..problem import Problem
from .programs import programs_of

STEP_COST = 2.5  # for each load or store of the programs
KIND_COST = 60  # for each pixel and each kind of field
CHANNEL_COST, TILE_PIXELS = 1100, 40  # The programs run on whole tiles, however few the pixels.
# Beyond a stride of 2, the kernel finds each pixel that it reads, and on NCHW copies it alone.
GATHERED_PIXEL_COST, GATHERED_NUMBER_COST = 300, 30
# Under autocast, dense runs in 16 bits. These are the most that the instructions could gain.
AUTOCAST_SPEED = {"amx": 8, "avx512": 2, None: 1}[bfloat16_instructions()]
# torch hands a convolution to oneDNN, unless it is of one image with no more numbers than this.
# oneDNN works on channels in blocks, but takes the few channels of a picture as they are.
SMALL_IMAGE, CHANNEL_BLOCK, PICTURE_CHANNELS = 20480, 8, 3
# With AVX2 alone, its weight gradient on NCHW does so only for exactly three.
PADS_GREY_PICTURES = torch.backends.cpu.get_cpu_capability() == "AVX2"
NARROW = 4  # With no more channels on one side, the estimates are rougher.


class DenseCosts(NamedTuple):
    call: int
    number: int  # of the input and the output
    entry: int  # of the filter
    blas_entry: int  # Without oneDNN, BLAS copies the filter, unless there is only one pixel.
    onednn_call: int  # oneDNN adds these three, as it reorders its operands.
    onednn_nchw_number: int
    onednn_entry: int
    patch_entry: int


class KernelCosts(NamedTuple):
    call: int
    number: int
    channels_last_number: int  # in addition
    image_row: int  # of each input channel, for each phase of the stride
    weight: int  # of the products
    entry: int  # of the filter's rows, where they are made, and one more for each channel
    transposed_number: int  # of a transposed layer's output, which is cleared and added to


# By whether the layer makes its filter for the call. Those are fitted to a whole training step.
DENSE = {
    False: DenseCosts(5_000_000, 10, 14, 50, 6_000_000, 18, 45, 27),
    True: DenseCosts(11_000_000, 28, 72, 30, 7_000_000, 29, 88, 38),
}
KERNEL = {
    False: KernelCosts(6_200_000, 19, 20, 60, 13, 0, 20),
    True: KernelCosts(23_000_000, 15, 28, 170, 34, 130, 0),
}
LEAST_WORK = {False: 2_000_000, True: 9_000_000}  # Below it, the kernel's tables are not even made.


@run_while_compiling
def counts(key: str) -> tuple[int, int]:
    """The multiplications, and the cost of everything, for each pixel."""
    programs = programs_of(plan_from_key(key))
    kinds = programs.plan.groups * (len(programs.inputs) + len(programs.outputs))
    others = int(STEP_COST * programs.steps) + KIND_COST * kinds
    return programs.multiplications, programs.multiplications + others


@run_while_compiling
def cheapest(*keys: str) -> int:
    """Which of a layer's plans costs least. A narrow layer gains too little from a larger group."""
    costs = [counts(key)[1] for key in keys]
    return costs.index(min(costs))


def why_slower(problem: Problem, expands: bool) -> str | None:
    problem = _as_images(problem)
    work, overhead = _dense_cost(problem, expands)
    if work <= LEAST_WORK[expands]:
        return "the convolution is too small to repay the call to the kernel"
    is_rough = min(problem.plan.in_size, problem.plan.out_size) <= NARROW
    if 10 * (work + overhead) <= (15 if is_rough else 13) * _kernel_cost(problem, expands):
        return "there are too few channels or pixels to repay the Fourier transforms"
    return None


def _as_images(problem: Problem) -> Problem:
    """A volume's slices count as more rows, and a linear layer's batch as one row of pixels."""
    if len(problem.stride) == 3:
        x, y = ((depth * rows, width) for depth, rows, width in (problem.in_size, problem.out_size))
        return problem._replace(in_size=x, out_size=y, stride=problem.stride[1:])
    if problem.stride:
        return problem
    row = 1, problem.batch
    return problem._replace(batch=1, in_size=row, out_size=row, stride=(1, 1), channels_last=True)


def _dense_cost(problem: Problem, expands: bool) -> tuple[int, int]:
    """What grows with the shapes, and what does not."""
    plan, costs, (inputs, outputs) = problem.plan, DENSE[expands], problem.numbers()
    speed = AUTOCAST_SPEED if torch.is_autocast_enabled("cpu") else 1
    taps = plan.groups * plan.taps
    entries = taps * plan.in_size * plan.out_size
    pixels = problem.batch * problem.out_size[0] * problem.out_size[1]
    work = entries * (pixels // speed + costs.entry) + costs.number * (inputs + outputs)
    is_plain = problem.batch == 1 and plan.groups == 1 and plan.kernel_size <= 3
    if is_plain and (outputs if problem.transposed else inputs) <= SMALL_IMAGE:
        return work + (costs.blas_entry * entries if pixels > 1 else 0), costs.call

    # On NCHW, groups that do not fill its blocks become matrix products, of each patch copied out.
    has_remainder = plan.in_size % CHANNEL_BLOCK or plan.out_size % CHANNEL_BLOCK
    by_patches = plan.groups > 1 and has_remainder and not problem.channels_last
    if by_patches and plan.kernel_size == 1:  # The image is its own patches.
        return work, costs.call + costs.onednn_call

    is_picture = plan.in_size <= PICTURE_CHANNELS
    in_size = plan.in_size if is_picture else plan.in_size + -plan.in_size % CHANNEL_BLOCK
    padding = taps * in_size * (plan.out_size + -plan.out_size % CHANNEL_BLOCK) - entries
    if not (problem.transposed and problem.channels_last and plan.out_size <= PICTURE_CHANNELS):
        work += padding * 3 // 2 * pixels // speed
    if plan.kernel_size > 1:
        work += costs.onednn_entry * entries
    if not problem.channels_last:
        work += costs.onednn_nchw_number * (outputs if is_picture else inputs + outputs)
        is_grey = plan.in_size < PICTURE_CHANNELS and plan.kernel_size > 1
        if expands and PADS_GREY_PICTURES and is_grey:
            work += taps * (CHANNEL_BLOCK - plan.in_size) * plan.out_size * pixels // 2
        if by_patches:
            work += costs.patch_entry * taps * plan.in_size * pixels
    return work, costs.call + costs.onednn_call


def _kernel_cost(problem: Problem, expands: bool) -> int:
    plan, costs, stride = problem.plan, KERNEL[expands], problem.stride[1]
    weights, per_pixel = counts(plan.key)
    # Where the output is narrower than the input, the kernel computes columns that it then drops.
    width = max(problem.out_size[1], (problem.in_size[1] + stride - 1) // stride)
    # Finding the rows takes about as long as copying two channels.
    rows = problem.batch * problem.in_size[0] * plan.groups * (plan.in_size + 2)
    # Two threads that share a transposed layer's image both compute the rows at their border.
    shared = (plan.span - 1) // stride if problem.transposed and problem.batch == 1 else 0
    pixels = (problem.batch * problem.out_size[0] + min(shared, problem.out_size[0])) * width
    is_one_pixel = problem.batch * problem.out_size[0] * problem.out_size[1] == 1
    gathered = pixels * min(plan.kernel_size, stride) ** 2 if stride > 2 else 0
    channels = 0 if problem.channels_last else plan.groups * plan.in_size
    return (
        costs.call
        + gathered * (GATHERED_PIXEL_COST + GATHERED_NUMBER_COST * channels)
        + costs.transposed_number * problem.transposed * problem.numbers()[0]
        + (1 if is_one_pixel else pixels + 7) * weights
        + (pixels + TILE_PIXELS) * (per_pixel - weights)
        + CHANNEL_COST * plan.groups * (plan.in_size + plan.out_size)
        + (costs.number + costs.channels_last_number * problem.channels_last)
        * sum(problem.numbers())
        + costs.image_row * rows * min(plan.kernel_size, stride)
        + costs.weight * weights
        + costs.entry * plan.rows_shape[0] * plan.in_size * (plan.taps + 1)
    )
