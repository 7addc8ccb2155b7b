"""Cuts a batch into blocks of a bounded size, and works out where each block's pixels lie.

A block's planes are laid out as [phase][first axis][image][other axes], so that a tap is the same
offset for every pixel. A *phase* is the part of the input that one tap of a strided layer sees.
Along the first axis, padding is stored as zeros. Along the others it is masked instead, so that no
lane is spent on it.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._jit.language import Int, Record, Stored, joined
from .planes import BLANK, Cells, Format
from .terms import Window


class Layout(Record):
    """What the blocks of one shape share."""

    window: Window
    inputs: Cells
    overlap: Cells  # For the input's gradient: the cells that an earlier block has written.
    outputs: Cells


class Block(Record):
    layout: Int
    input: Int  # Where it starts in each tensor.
    output: Int


class Axis(NamedTuple):
    """Output i reads, through tap t, the input at i·stride + t·dilation - padding."""

    inputs: int
    outputs: int
    kernel_size: int = 1
    dilation: int = 1
    stride: int = 1
    padding: int = 0

    @property
    def taps(self) -> np.ndarray:
        return np.arange(self.kernel_size) * self.dilation - self.padding

    @property
    def phases(self) -> int:
        """Taps this far apart have the same one."""
        return min(self.kernel_size, self.stride // math.gcd(self.stride, self.dilation))

    @property
    def shifts(self) -> tuple[int, int]:
        """Of the first tap and the last, in strides."""
        reach = (self.kernel_size - 1) * self.dilation - self.padding
        return -self.padding // self.stride, reach // self.stride

    @property
    def halo(self) -> int:
        return self.shifts[1] - self.shifts[0]

    @property
    def is_plain(self) -> bool:
        return self.stride == self.dilation == 1

    @property
    def reads_all(self) -> bool:
        end = (self.outputs + self.shifts[1]) * self.stride
        return self.phases == self.stride and end >= self.inputs


class Images(NamedTuple):
    """A tensor without gaps."""

    channels: int
    sides: tuple[int, ...]
    channels_last: bool
    is_halved: bool = False  # Whether each pixel is the largest of 2×2 of the convolution's.

    @classmethod
    def of(cls, channels: int, sides: Sequence[int], channels_last: bool) -> "Images":
        """Where the two formats are the same, it takes the one that is quicker to copy."""
        return cls(channels, tuple(sides), math.prod(sides) == 1 or channels_last and channels > 1)

    @property
    def steps(self) -> tuple[int, int, list[int]]:
        """From one image to the next, from one channel, and along each side."""
        pixels, pixel = math.prod(self.sides), self.channels if self.channels_last else 1
        along = [pixel * math.prod(self.sides[a + 1 :]) for a in range(len(self.sides))]
        return self.channels * pixels, 1 if self.channels_last else pixels, along

    def format(self, step: int = 1) -> Format:
        return Format(self.channels_last, 1 if self.channels_last else step, self.is_halved)


class _Piece(NamedTuple):
    """Some outputs along one axis. The ranges are of the input, from the first one's own place."""

    outputs: int
    inside: range
    fresh: range  # What no earlier block has touched.


class Blocks(NamedTuple):
    blocks: Stored
    layouts: Stored
    # Ranges of blocks that run in order. Those of one round touch no pixel in common.
    rounds: list[list[range]]
    margin: int  # Masked taps reach so far beyond the planes.
    spacing: int  # The largest of the input's planes, and of the output's.
    output_spacing: int


@functools.lru_cache(maxsize=256)
def cut(
    axes: tuple[Axis, ...],
    batch: int,
    images: tuple[Images, Images],
    most: int,
    threads: int,
    width: int,
    writes_input: bool,
) -> Blocks:
    """Into blocks of about `most` pixels, for vectors of this width."""
    per_block, extents = _block_shape(axes, batch, most, threads)
    pool = 1 + images[1].is_halved
    groups, extents = -(-batch // per_block), [extent + extent % pool for extent in extents]
    starts = [range(0, axis.outputs, extent) for axis, extent in zip(axes, extents, strict=True)]
    # Neighbours add to the same pixels of the input's gradient, so threads take alternate strips.
    per_strip = len(starts[0])
    if writes_input and groups % threads and groups < 4 * threads:
        per_strip = max(-(-per_strip // (2 * threads)), -(-axes[0].halo // extents[0]))
    strips = [extents[0] * per_strip, *(axis.outputs for axis in axes[1:])]

    (x_image, _, x_steps), (y_image, _, y_steps) = (each.steps for each in images)
    firsts = np.arange(0, batch, per_block, dtype=np.int64)
    counts = list(dict.fromkeys([per_block, batch - firsts[-1]]))
    layout = np.where(firsts == firsts[-1], len(counts) - 1, 0)
    x, y, shapes = firsts * x_image, firsts * y_image, []
    for axis, along, strip, x_step, y_step in zip(
        axes, starts, strips, x_steps, y_steps, strict=True
    ):
        pieces = [_piece(axis, start, along.step, strip if writes_input else 0) for start in along]
        numbers = {piece: number for number, piece in enumerate(dict.fromkeys(pieces))}
        firsts = np.array(along, np.int64)
        origins = firsts * axis.stride + [piece.inside.start for piece in pieces]
        layout = np.add.outer(layout * len(numbers), [numbers[piece] for piece in pieces])
        x = np.add.outer(x, origins.clip(0, axis.inputs - 1) * x_step)
        y = np.add.outer(y, firsts // pool * y_step)
        shapes.append(list(numbers))
    made = [
        _layout(axes, count, pieces, images, width, writes_input)
        for count, *pieces in itertools.product(counts, *shapes)
    ]
    layouts, *sizes = zip(*made, strict=True)

    line = layout[0, 0].size
    tops = range(0, len(starts[0]), per_strip)
    rounds = [
        [
            range((first + top) * line, (first + min(top + per_strip, tops.stop)) * line)
            for first in range(0, groups * tops.stop, tops.stop)
            for top in tops[parity::2]
        ]
        for parity in range(min(2, len(tops)))
    ]
    return Blocks(
        Block.table(layout=layout, input=x, output=y), joined(layouts), rounds, *map(max, sizes)
    )


def _block_shape(
    axes: Sequence[Axis], batch: int, most: int, threads: int
) -> tuple[int, list[int]]:
    """How many images, and how many outputs along each axis."""
    sides = [axis.outputs for axis in axes]
    extents: list[int] = []
    for a in reversed(range(len(axes))):
        # A wide image is cut into columns too, since a block of few rows is mostly halo.
        least = math.prod(
            min(side, 1 + 2 * ax.halo) for side, ax in zip(sides[:a], axes, strict=False)
        )
        room = max(most // (least * math.prod(extents)), 1 if a < len(axes) - 1 else 64)
        extents.insert(0, _even_part(sides[a], room))
    with_halo = math.prod(axis.outputs + axis.halo for axis in axes)
    per_block = max(1, most // max(math.prod(sides), with_halo // 3))
    groups = -(-batch // per_block)
    per_block = -(-batch // (groups + -groups % threads))
    others = -(-batch // per_block) * math.prod(
        -(-s // e) for s, e in zip(sides[1:], extents[1:], strict=True)
    )
    cuts = -(-sides[0] // extents[0])
    if others * cuts < 8 * threads and others % threads:
        extents[0] = -(-sides[0] // (cuts + -cuts % threads))
    return per_block, extents


def _even_part(total: int, most: int) -> int:
    return -(-total // -(-total // most))


def _piece(axis: Axis, start: int, extent: int, strip: int) -> _Piece:
    """The even strips run first, and each one from its top. Without strips, all is fresh."""
    count, (first, last), stride = min(extent, axis.outputs - start), axis.shifts, axis.stride
    low, high = first * stride, (count + last) * stride
    ends = (min(max(end - start * stride, low), high) for end in (0, axis.inputs))
    if not strip:
        return _Piece(count, range(*ends), range(low, high))
    following = start - start % strip + strip
    is_odd = start // strip % 2
    top = last * stride if is_odd or start % strip else low
    bottom = (following - start + first) * stride if is_odd and following < axis.outputs else high
    return _Piece(count, range(*ends), range(top, min(bottom, high)))


def _layout(
    axes: Sequence[Axis],
    count: int,
    pieces: Sequence[_Piece],
    images: tuple[Images, Images],
    width: int,
    writes_input: bool,
) -> tuple[Stored, int, int, int]:
    """The record, its margin, and the spacing of each side's planes."""
    (x_image, x_channel, x_steps), (y_image, y_channel, y_steps) = (each.steps for each in images)
    # The arrays grow by an axis at a time: cells as [phase, cell], and masks as [tap, pixel].
    places, targets, taps = np.zeros((1, 1), int), np.zeros(1, int), np.zeros((1, 1), int)
    is_inside = is_fresh = masks = np.ones((1, 1), bool)
    is_output, phases, offsets, pool = masks[0], taps, taps, 1 + images[1].is_halved
    for a, (axis, (outputs, inside, fresh)) in enumerate(zip(axes, pieces, strict=True)):
        shifts, remainders = np.divmod(axis.taps, axis.stride)
        first = inside.start // axis.stride if a else shifts[0]
        held = -(-inside.stop // axis.stride) - first if a else outputs + axis.halo
        cells = np.arange(max(held, outputs), dtype=np.int64)
        pixels = cells if a else cells[:outputs]
        at = np.add.outer(remainders[: axis.phases], (first + cells) * axis.stride)
        places = _grown(np.add, places, (at - inside.start) * x_steps[a])
        is_inside = _grown(np.logical_and, is_inside, _within(at, inside))
        is_fresh = _grown(np.logical_and, is_fresh, _within(at, fresh))
        targets = np.add.outer(targets, pixels * y_steps[a]).ravel()
        is_output = np.logical_and.outer(is_output, pixels < outputs).ravel()
        sees = _within(np.add.outer(axis.taps, pixels * axis.stride), inside) & (pixels < outputs)
        masks = _grown(np.logical_and, masks, sees if a else np.ones((1, outputs), bool))
        # A tap that sees nothing could lie far away, unless it is next to the others.
        moves = np.where(sees.any(axis=1) | (a == 0 or axis.is_plain), shifts - first, 0)
        offsets = np.add.outer(offsets * len(cells), moves).ravel()
        phases = np.add.outer(
            phases * axis.phases, np.arange(axis.kernel_size) % axis.phases
        ).ravel()
        if a == 0:
            every = np.ones((1, count), bool)
            places = _grown(np.add, places, np.arange(count)[None] * x_image)
            is_inside, is_fresh, masks = (
                _grown(np.logical_and, m, every) for m in (is_inside, is_fresh, masks)
            )
            targets = np.add.outer(targets, np.arange(count) * y_image * pool).ravel()
            is_output, offsets = is_output.repeat(count), offsets * count

    def cells_of(side: int, places: np.ndarray, is_live: np.ndarray, blanks: bool) -> Stored:
        table = _whole(np.where(is_live, places, BLANK).ravel(), width, BLANK)
        format = images[side].format(1 if side else axes[-1].stride)
        steps = (x_channel, y_channel)[side], (spacing, output_spacing)[side]
        return format.cells(table, *steps, width, blanks, row)

    vectors = int(np.flatnonzero(is_output)[-1]) // width + 1
    row = len(targets) // pieces[0].outputs
    is_output &= np.arange(len(targets)) // row % pool == 0  # The row below goes with each.
    spacing, output_spacing = odd_lines(places.size + width), odd_lines(len(targets) + width)
    taps = phases * places.shape[1] + offsets
    window = Window.of(
        vectors=vectors,
        spacing=spacing,
        taps=taps,
        is_inside=_whole(masks, width, False).reshape(len(masks), -1, width).swapaxes(0, 1),
    )
    inputs = cells_of(0, places, is_inside & is_fresh, not writes_input)
    record = Layout.of(
        window=window,
        inputs=inputs,
        overlap=cells_of(0, places, is_inside & ~is_fresh, False) if writes_input else inputs,
        outputs=cells_of(1, targets, is_output, True),
    )
    margin = int(max(-taps.min(), taps.max() + len(targets) - places.size, 0)) + 2 * width
    return record, margin, spacing, output_spacing


def _grown(operation: np.ufunc, table: np.ndarray, axis: np.ndarray) -> np.ndarray:
    """Like a Kronecker product."""
    return operation(table[:, None, :, None], axis[:, None]).reshape(len(table) * len(axis), -1)


def _within(places: np.ndarray, limits: range) -> np.ndarray:
    return (places >= limits.start) & (places < limits.stop)


def _whole(table: np.ndarray, width: int, filling: int) -> np.ndarray:
    """With its last axis filled up to whole vectors."""
    extra = np.full((*table.shape[:-1], -table.shape[-1] % width), filling, table.dtype)
    return np.concatenate([table, extra], axis=-1)


def odd_lines(floats: int) -> int:
    """An odd number of cache lines, so that planes do not compete for the same sets."""
    return (-(-floats // 16) | 1) * 16
