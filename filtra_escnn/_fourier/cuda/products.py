"""The two matrix products. Each gathers and transforms its left operand as it loads it.

That operand is loaded one step ahead, by hand. Triton then leaves the loads alone, so they go
through the L1 cache, where the taps of a window find each other's pixels.
"""

import triton
import triton.language as tl

from .butterflies import inverse_transform, moved_tap, transform, transpose_block
from .jit import kernel
from .operands import (
    by_lane,
    by_pixel,
    components,
    halves,
    multiply_add,
    row_of_pixel,
    zero_sums,
)
from .packing import locate


@triton.jit
def _tap_offsets(
    tap: tl.tensor,
    plane: tl.tensor,
    pitch: tl.tensor,
    ORDER: tl.constexpr,
    SIZE: tl.constexpr,
    STRIDE: tl.constexpr,
    PHASES: tl.constexpr,
) -> tl.tuple:
    """For each h, how many pixels of a chunk lie between a window's first one and [h, h.tap]."""
    offsets: tl.tuple = ()
    for h in tl.static_range(ORDER):
        row, column = moved_tap(tap.to(tl.uint32), h, SIZE)
        phase = (h * PHASES[0] + row % STRIDE[0]) * PHASES[1] + column % STRIDE[1]
        offsets += (phase * plane + row // STRIDE[0] * pitch + column // STRIDE[1],)
    return offsets


@triton.jit
def _gather(
    starts: tl.tensor,
    offsets: tl.tuple,
    within: tl.tensor,
    LANES: tl.constexpr,
    FIRST: tl.constexpr,
    END: tl.constexpr,
) -> tl.tuple:
    VECTOR: tl.constexpr = within.shape[-1] * starts.dtype.element_ty.primitive_bitwidth // 8
    tiles: tl.tuple = ()
    for h in tl.static_range(FIRST, END):
        pointers = (starts + offsets[h].to(tl.int64) * LANES)[:, None] + within
        tiles += (tl.load(tl.multiple_of(pointers, (VECTOR, VECTOR))),)
    return tiles


@triton.jit
def _interleave(y: tl.tuple, ORDER: tl.constexpr) -> tl.tensor:
    """One tile whose columns are (orbit, h): in a layer's tables, neighbouring channels."""
    if ORDER == 4:
        even, odd = tl.join(y[0], y[2]), tl.join(y[1], y[3])
    else:
        even = tl.join(tl.join(y[0], y[4]), tl.join(y[2], y[6]))
        odd = tl.join(tl.join(y[1], y[5]), tl.join(y[3], y[7]))
    return tl.reshape(tl.join(even, odd), (y[0].shape[0], y[0].shape[1] * ORDER))


@triton.jit
def _store(
    output: tl.tensor,
    y: tl.tensor,
    first_pixel: tl.tensor,
    pixels: tl.tensor,
    channel: tl.tensor,
    area: tl.tensor,
    channels: tl.tensor,
    CHANNELS_LAST: tl.constexpr,
) -> None:
    """A channel of -1 stands for none."""
    y, row = y.to(output.dtype.element_ty), tl.arange(0, y.shape[0])
    inside = (row < pixels - first_pixel)[:, None] & (channel >= 0)
    if CHANNELS_LAST:
        target = output + first_pixel.to(tl.int64) * channels + (row[:, None] * channels + channel)
    else:
        pixel = first_pixel + row
        target = output + (pixel // area).to(tl.int64) * channels * area + pixel % area
        target += channel.to(tl.int64)[:, None] * area
        y, inside = tl.trans(y), tl.trans(inside)
    # Flat, so that a warp writes along the axis that is close in memory.
    tl.store(tl.ravel(target), tl.ravel(y), tl.ravel(inside))


@kernel("packed", "factors")
def convolve(
    output: tl.tensor,
    packed: tl.tensor,
    factors: tl.tensor,
    bias: tl.tensor,
    table: tl.tensor,
    orbits: tl.tensor,
    steps: tl.tensor,
    pixels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    plane: tl.tensor,
    lines: tl.tensor,
    pitch: tl.tensor,
    ORDER: tl.constexpr,
    SIZE: tl.constexpr,
    STRIDE: tl.constexpr,
    PHASES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    EARLY: tl.constexpr,
    PRECISION: tl.constexpr,
    SCALE: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
) -> None:
    """A program makes ROWS pixels of COLUMNS orbits, summing over chunks and taps."""
    tiles = tl.cdiv(orbits, COLUMNS)
    tile, first_pixel = tl.program_id(0) % tiles, tl.program_id(0) // tiles * ROWS
    quarter = tl.arange(0, 4 * ROWS)
    # Rows past the end repeat the last pixel, so that no load needs a mask.
    pixel = tl.minimum(first_pixel + row_of_pixel(quarter // 4, ROWS), pixels - 1)
    image, row, column = locate(pixel, height, width)
    corner = ((image * lines + row) * pitch + column).to(tl.int64)
    starts = packed + (corner * 4 + quarter % 4) * (DEPTH // 4)
    within = tl.arange(0, DEPTH // 4)
    chunk_size = plane * (ORDER * PHASES[0] * PHASES[1])
    factors += tile.to(tl.int64) * steps * (ORDER * COLUMNS * DEPTH)

    sums, tap = zero_sums(ORDER, ROWS, COLUMNS), tl.zeros((), tl.int32)
    offsets = _tap_offsets(tap, plane, pitch, ORDER, SIZE, STRIDE, PHASES)
    loaded = _gather(starts, offsets, within, DEPTH, 0, ORDER)
    tl.assume(steps > 0)  # If the loop could be empty, ptxas would wait after every product.
    for step in range(steps):
        u = by_pixel(transform(loaded, ORDER), ROWS, DEPTH)
        following = tl.minimum(step + 1, steps - 1).to(tl.uint32)
        chunk = starts + (following // (SIZE * SIZE)).to(tl.int64) * chunk_size * DEPTH
        offsets = _tap_offsets(following % (SIZE * SIZE), plane, pitch, ORDER, SIZE, STRIDE, PHASES)
        early = _gather(chunk, offsets, within, DEPTH, 0, EARLY)
        weights = factors + tl.cast(step, tl.int64) * (ORDER * COLUMNS * DEPTH)
        sums = multiply_add(sums, u, weights, ORDER, PRECISION)
        loaded = early + _gather(chunk, offsets, within, DEPTH, EARLY, ORDER)

    # In two halves, because the addresses of the whole tile would not fit in the registers.
    y = halves(_interleave(inverse_transform(components(sums, ORDER), ORDER, SCALE), ORDER))
    HALF: tl.constexpr = COLUMNS * ORDER // 2
    for i in tl.static_range(2):
        entry = (2 * tile + i) * HALF + tl.arange(0, HALF)
        channel, half = tl.load(table + entry, entry < orbits * ORDER, other=-1), y[i]
        if bias is not None:
            half += tl.load(bias + channel, channel >= 0).to(tl.float32)[None, :]
        area, channels = height * width, orbits * ORDER
        _store(output, half, first_pixel, pixels, channel, area, channels, CHANNELS_LAST)


@kernel("partial_sums", "packed", "factors")
def correlate(
    partial_sums: tl.tensor,
    packed: tl.tensor,
    factors: tl.tensor,
    orbits: tl.tensor,
    slots: tl.tensor,
    steps: tl.tensor,
    steps_per_part: tl.tensor,
    plane: tl.tensor,
    pitch: tl.tensor,
    ORDER: tl.constexpr,
    SIZE: tl.constexpr,
    STRIDE: tl.constexpr,
    PHASES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    EARLY: tl.constexpr,
    PRECISION: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """The transform of w's gradient, as [part, output orbit, component, row].

    A row is a lane of a slot, which is a chunk and a tap. A program makes ROWS of them for COLUMNS
    orbits, summing over a part of the frame. Parts are kept apart because atomic additions would
    not be deterministic.
    """
    tiles, blocks = tl.cdiv(orbits, COLUMNS), tl.cdiv(slots * LANES, ROWS)
    part, block, tile = locate(tl.program_id(0), blocks, tiles)
    first = part * steps_per_part
    index = tl.arange(0, DEPTH * ROWS // 2)
    pair = block * ROWS + index // 4 % (ROWS // 2) * 2
    slot = tl.minimum(pair // LANES, slots - 1)
    chunk = (slot // (SIZE * SIZE)).to(tl.int64) * plane * (ORDER * PHASES[0] * PHASES[1])
    starts = packed + (chunk + first * DEPTH + index % 4) * LANES + pair % LANES
    within = (index // (2 * ROWS) * 4 * LANES)[:, None] + tl.arange(0, 2)
    offsets = _tap_offsets(slot % (SIZE * SIZE), plane, pitch, ORDER, SIZE, STRIDE, PHASES)
    factors += (tile.to(tl.int64) * steps + first) * (ORDER * COLUMNS * DEPTH)

    sums = zero_sums(ORDER, ROWS, COLUMNS)
    loaded = _gather(starts, offsets, within, LANES, 0, ORDER)
    count = tl.minimum(steps_per_part, steps - first)
    tl.assume(count > 0)
    for step in range(count):
        u = by_lane(transpose_block(transform(loaded, ORDER), ORDER), ROWS, DEPTH)
        starts += DEPTH * LANES
        early = _gather(starts, offsets, within, LANES, 0, EARLY)
        gradient = factors + tl.cast(step, tl.int64) * (ORDER * COLUMNS * DEPTH)
        sums = multiply_add(sums, u, gradient, ORDER, PRECISION)
        loaded = early + _gather(starts, offsets, within, LANES, EARLY, ORDER)

    sums = transpose_block(components(sums, ORDER), ORDER)
    orbit = tile * COLUMNS + tl.arange(0, COLUMNS)
    row = block * ROWS + tl.arange(0, ROWS)[:, None]
    for i in tl.static_range(ORDER):
        start = ((part.to(tl.int64) * orbits + orbit) * ORDER + i) * blocks * ROWS
        tl.store(partial_sums + start + row, sums[i], (orbit < orbits)[None, :])
