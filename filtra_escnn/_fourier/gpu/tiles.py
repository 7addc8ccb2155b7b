"""Tile sizes and pipeline depths: everything that there is to tune. None of it has been timed."""

import functools
from typing import Any, NamedTuple

import torch

ACCUMULATORS = 128  # float32 registers a thread, of 255
MAX_STAGES = 4
SMALLEST_TILE = 16
PACKED_PIXELS = 128  # for each program that packs images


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


@functools.cache
def card_of(device: torch.device) -> Card:
    properties: Any = torch.cuda.get_device_properties(device)
    return Card(properties.multi_processor_count, properties.shared_memory_per_block_optin)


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
    for rows in 128, 64:
        stages = card.shared_bytes // (order * (rows + columns) * depth * itemsize)
        if stages >= 3:
            break
    return Tiles(rows, columns, depth, rows // 16, min(stages, MAX_STAGES))
