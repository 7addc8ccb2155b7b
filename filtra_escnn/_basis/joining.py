"""A filter of several blocks, in a number of operators that does not grow with the kinds of field.

One gather sorts the weights. The blocks turn them into rows of taps, those with tables many at a
time. A second gather puts the rows in the order of the layer's channels.
"""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from .block import Block
from .constants import Constants

# Padding may double a product's cost, and add this many multiplications.
SPARE_COST = 1 << 22
MEMORY_COST = 16  # Of one value, in multiplications.


class _TableBatch:
    """Some blocks' tables, padded to one shape, so that one product expands them all."""

    def __init__(self, blocks: list[Block]) -> None:
        self.blocks = blocks
        pairs, elements, entries = np.max([_extent(block) for block in blocks], axis=0).tolist()
        self.shape, self.rows = (len(blocks), pairs, elements), entries // blocks[0].area
        tables = np.zeros((len(blocks), elements, entries))
        for padded, block in zip(tables, blocks, strict=True):
            table = block.constants.masters["table"]
            padded[: table.shape[0], : table.shape[1]] = table
        self.constants = Constants(tables=tables)

    def expand(self, weights: Tensor) -> Tensor:
        return torch.bmm(weights, self.constants.like(weights)["tables"])


class JoinedBlocks:
    def __init__(self, starts: Mapping[Block, int], shape: tuple[int, int, int]) -> None:
        """`starts` has each block's place in the weights. The shape is the filter's."""
        self._shape, self.parts = shape, list[Block | _TableBatch]()
        weights, count = [np.empty(0, dtype=np.int64)], 1
        rows = np.zeros(shape[:2], dtype=np.int64)  # Row 0 is for kinds that no filter joins.

        def own_weights(block: Block) -> np.ndarray:
            return starts[block] + np.arange(math.prod(block.shape)).reshape(block.shape)

        def place(block: Block, first: int, *steps: int) -> None:
            """The steps are to the next output field, output channel and input field."""
            outs, ins = block.target.channels, block.source.channels
            o, a, i, c = np.ix_(*map(np.arange, outs.shape + ins.shape))
            found = first + o * steps[0] + a * steps[1] + (i * steps[2] + c)
            rows[outs[:, :, None, None], ins] = found

        is_table = {block: block.constants.masters.keys() == {"table"} for block in starts}
        for block in starts:
            if not is_table[block]:
                self.parts.append(block)
                weights.append(own_weights(block).ravel())
                width = block.source.channels.size
                place(block, count, block.out_size * width, width, block.in_size)
                count += block.target.channels.size * width
        for tables in map(_TableBatch, _batches([block for block in starts if is_table[block]])):
            self.parts.append(tables)
            _, pairs, elements = tables.shape
            for block in tables.blocks:
                by_pair = own_weights(block).swapaxes(1, 2).reshape(-1, len(block.links))
                # The padding repeats weights. It meets zeros, or makes rows that are not used.
                repeated = np.ix_(*map(np.arange, (pairs, elements)))
                weights.append(by_pair[tuple(map(np.mod, repeated, by_pair.shape))].ravel())
                place(block, count, block.shape[2] * tables.rows, block.in_size, tables.rows)
                count += pairs * tables.rows
        self._sizes = [math.prod(part.shape) for part in self.parts]
        self.constants = Constants(
            weights=np.concatenate(weights), rows=rows.ravel(), zeros=np.zeros((1, shape[2]))
        )

    def expand(self, weights: Tensor) -> Tensor:
        constants, area = self.constants.like(weights), self._shape[2]
        pieces = weights.index_select(0, constants["weights"]).split_with_sizes(self._sizes)
        rows = [
            part.expand(piece.view(part.shape)).reshape(-1, area)
            for part, piece in zip(self.parts, pieces, strict=True)
        ]
        joined = torch.cat([constants["zeros"], *rows])
        return joined.index_select(0, constants["rows"]).view(self._shape)


def _extent(block: Block) -> tuple[int, ...]:
    """Its pairs of fields, and one pair's elements and entries."""
    entries = block.out_size * block.in_size * block.area
    return block.shape[0] * block.shape[2], len(block.links), entries


def _cost(pairs: int, elements: int, entries: int) -> int:
    return (pairs + MEMORY_COST) * (elements + MEMORY_COST) * entries


def _batches(blocks: list[Block]) -> list[list[Block]]:
    """Runs of blocks that are alike enough in size to share a product."""
    batches: list[list[Block]] = []
    largest: tuple[int, ...] = 0, 0, 0
    needed = 0
    for block in sorted(blocks, key=lambda block: _extent(block)[::-1]):
        extent = _extent(block)
        largest, needed = tuple(map(max, largest, extent)), needed + _cost(*extent)
        if not batches or (len(batches[-1]) + 1) * _cost(*largest) > 2 * needed + SPARE_COST:
            batches.append([])
            largest, needed = extent, _cost(*extent)
        batches[-1].append(block)
    return batches
