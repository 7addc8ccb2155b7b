"""Tile sizes and pipeline depths: everything that there is to tune. None of it has been timed."""

import functools
from typing import NamedTuple

import torch

ACCUMULATORS = 128  # float32 registers a thread, of 255
MAX_STAGES = 4
SPARE_BYTES = 10 * 1024  # of shared memory: Blackwell needs up to 8,384 beyond its stages
SMALLEST_TILE = 16
MAX_WAVES = 4  # of programs, that splitting the weight gradient may lead to
PROGRAM_COST = 16  # of starting one and writing its sums, in steps
PACKED_PIXELS = 128  # for each program that packs images
PACKED_TAPS = 64  # for each program that packs weights; at least those of one 7×7 filter


class Card(NamedTuple):
    multiprocessors: int
    shared_bytes: int


class Tiles(NamedTuple):
    """A program holds |H| sums of `rows` × `columns`, and adds `depth` terms to them at a time."""

    rows: int
    columns: int
    depth: int
    warps: int
    stages: int


def blocks(count: int, size: int) -> int:
    return -(-count // size)


@functools.cache
def card_of(device: torch.device) -> Card:
    properties = torch.cuda.get_device_properties(device)
    shared_bytes = properties.shared_memory_per_block_optin  # type: ignore[attr-defined]
    return Card(properties.multi_processor_count, shared_bytes)


@functools.cache
def choose_tiles(card: Card, order: int, orbits: int, itemsize: int, precision: str) -> Tiles:
    """For a product whose result has `orbits` columns."""
    # A warp holds 16 rows, so a thread holds half of each sum's columns.
    columns = 2 * ACCUMULATORS // order
    if precision == "tf32x3":  # Its split operands need the registers.
        columns = SMALLEST_TILE
    while columns > SMALLEST_TILE and orbits <= columns // 2:
        columns //= 2
    depth = max(SMALLEST_TILE, 256 // (order * itemsize))
    # With 128 rows, the split operands of D4 would not fit in Blackwell's tensor memory.
    for rows in (64,) if precision == "tf32x3" and order == 8 else (128, 64):
        left, right = (order * length * depth * itemsize for length in (rows, columns))
        # The left operand of the stage at work is in registers.
        stages = (card.shared_bytes - SPARE_BYTES + left) // (left + right)
        if stages >= 3:
            break
    return Tiles(rows, columns, depth, rows // 16, min(stages, MAX_STAGES))


def steps_per_part(card: Card, programs: int, steps: int) -> int:
    """How finely to split the sums of `programs` programs so that their last wave is full."""

    def duration(length: int) -> int:
        waves = blocks(programs * blocks(steps, length), card.multiprocessors)
        return waves * (length + PROGRAM_COST)

    parts = (waves * card.multiprocessors // programs for waves in range(1, MAX_WAVES + 1))
    return min((blocks(steps, max(1, count)) for count in parts), key=duration)
