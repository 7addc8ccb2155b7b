"""Tile sizes: everything that there is to tune. They were timed on an H100."""

import functools
from typing import NamedTuple

import torch

from ..plan import Plan

# One group of four warps. Two such programs share a multiprocessor, and one multiplies while the
# other loads. That beats one program of twice the rows, whose warps keep in step.
ROWS, WARPS, RESIDENT_PROGRAMS = 64, 4, 2
ACCUMULATORS = 128  # float32 registers a thread, of 255
# Of at most 16 KiB each. Above 48 KiB, Triton gives nearly all of the L1 cache to shared memory.
STAGES = 3
EARLY_TILES = 4  # For more, the registers are free only once the products have finished.
SMALLEST_TILE = 16
ROW_BYTES = 64  # of a step: 16 for each of the four threads that hold a row
MAX_WAVES = 4  # of programs, that splitting the weight gradient may lead to
PROGRAM_COST = 16  # of starting one and writing its sums, in steps
PACKED_TAPS = 64  # for each program that packs weights; at least those of one 7×7 filter
ADDED_TAPS, ADDING_WARPS = 128, 8  # of a program that adds up the parts of the weight gradient
# The pixels and the warps of a program that packs images, by whether they are in channels_last.
PACKING = {False: (32, 4), True: (8, 1)}


class Tiles(NamedTuple):
    """A program holds |H| sums of ROWS × `columns`, and adds `depth` terms to them at a time."""

    columns: int
    depth: int


def order_and_orbits(plan: Plan) -> tuple[int, int, int]:
    """The order of C4 or D4, and the number of its regular fields on each side."""
    order = plan.out_size // plan.rows_shape[0]
    return order, plan.in_size // order, plan.rows_shape[0]


def blocks(count: int, size: int) -> int:
    return -(-count // size)


@functools.cache
def multiprocessors(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).multi_processor_count


def choose_tiles(order: int, orbits: int, terms: int, itemsize: int, precision: str) -> Tiles:
    """For a product whose result has `orbits` columns, and whose terms come in runs of `terms`."""
    # A warp holds 16 rows, so a thread holds half of each sum's columns.
    columns = 2 * ACCUMULATORS // order
    if precision == "tf32x3":  # Its split operands need the registers.
        columns //= 2
    while columns > SMALLEST_TILE and orbits <= columns // 2:
        columns //= 2
    return Tiles(columns, SMALLEST_TILE if terms <= SMALLEST_TILE else ROW_BYTES // itemsize)


def steps_per_part(multiprocessors: int, programs: int, steps: int) -> int:
    """How finely to split the sums of `programs` programs so that their last wave is full."""
    wave = RESIDENT_PROGRAMS * multiprocessors

    def duration(length: int) -> int:
        return blocks(programs * blocks(steps, length), wave) * (length + PROGRAM_COST)

    parts = (waves * wave // programs for waves in range(1, MAX_WAVES + 1))
    return min((blocks(steps, max(1, count)) for count in parts), key=duration)
