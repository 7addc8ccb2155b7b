"""The two matrix products. Each gathers and transforms its left operand as it loads it."""

import triton
import triton.language as tl

from .groups import inverse_transform, moved_tap, multiply_add, rounded, transform, transpose_block
from .jit import kernel
from .packing import locate


@triton.jit
def _zeros(ORDER: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tuple:
    sums: tl.tuple = ()
    for _i in tl.static_range(ORDER):
        sums += (tl.zeros((ROWS, COLUMNS), tl.float32),)
    return sums


@triton.jit
def _gather(
    corners: tl.tensor,
    step: tl.tensor,
    packed_pixels: tl.tensor,
    packed_width: tl.tensor,
    ORDER: tl.constexpr,
    SIZE: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tuple:
    """Û at the chunk and tap of `step`, for the windows whose first pixels `corners` point to."""
    chunk, tap = step // (SIZE * SIZE), step % (SIZE * SIZE)
    values: tl.tuple = ()
    for h in tl.static_range(ORDER):
        plane = tl.cast(chunk * ORDER + h, tl.int64) * packed_pixels
        values += (tl.load(corners + (plane + moved_tap(tap, h, SIZE, packed_width)) * DEPTH),)
    return rounded(transform(values, ORDER), ORDER, PRECISION)


@triton.jit
def _load_factors(
    factors: tl.tensor,
    step: tl.tensor,
    ORDER: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tuple:
    source = factors + step * (ORDER * COLUMNS * DEPTH)
    source += tl.arange(0, DEPTH)[:, None] + tl.arange(0, COLUMNS)[None, :] * DEPTH
    values: tl.tuple = ()
    for i in tl.static_range(ORDER):
        values += (tl.load(source + i * COLUMNS * DEPTH),)
    return values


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
    pixel: tl.tensor,
    channel: tl.tensor,
    inside: tl.tensor,
    area: tl.tensor,
    channels: tl.tensor,
    CHANNELS_LAST: tl.constexpr,
) -> None:
    y = y.to(output.dtype.element_ty)
    if CHANNELS_LAST:
        target = (output + pixel.to(tl.int64) * channels)[:, None] + channel
    else:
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
    packed_pixels: tl.tensor,
    packed_height: tl.tensor,
    packed_width: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    ORDER: tl.constexpr,
    SIZE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
    SCALE: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
) -> None:
    """A program makes ROWS pixels of COLUMNS orbits, summing over chunks and taps."""
    tiles = tl.cdiv(orbits, COLUMNS)
    tile = tl.program_id(0) % tiles
    pixel = tl.program_id(0) // tiles * ROWS + tl.arange(0, ROWS)
    # Rows past the end repeat the last pixel, so that no load needs a mask.
    image, row, column = locate(tl.minimum(pixel, pixels - 1), height, width)
    corner = (image * packed_height + row * row_stride) * packed_width + column * column_stride
    corners = packed + corner.to(tl.int64)[:, None] * DEPTH + tl.arange(0, DEPTH)[None, :]

    sums = _zeros(ORDER, ROWS, COLUMNS)
    tl.assume(steps > 0)  # If the loop could be empty, ptxas would wait after every product.
    for step in range(steps):
        u = _gather(corners, step, packed_pixels, packed_width, ORDER, SIZE, DEPTH, PRECISION)
        w = _load_factors(factors, tile.to(tl.int64) * steps + step, ORDER, COLUMNS, DEPTH)
        sums = multiply_add(sums, u, w, ORDER, PRECISION)

    y = _interleave(inverse_transform(sums, ORDER, SCALE), ORDER)
    # In two halves, because the addresses of the whole tile would not fit in the registers.
    HALF: tl.constexpr = COLUMNS * ORDER // 2
    halves = tl.split(tl.permute(tl.reshape(y, (ROWS, 2, HALF)), (0, 2, 1)))
    for i in tl.static_range(2):
        entry = (2 * tile + i) * HALF + tl.arange(0, HALF)
        has_entry = entry < orbits * ORDER
        channel = tl.load(table + entry, has_entry, other=0)
        y = halves[i]
        if bias is not None:
            y += tl.load(bias + channel).to(tl.float32)[None, :]
        inside = (pixel < pixels)[:, None] & has_entry
        _store(output, y, pixel, channel, inside, height * width, orbits * ORDER, CHANNELS_LAST)


@kernel("partial_sums", "packed", "factors")
def correlate(
    partial_sums: tl.tensor,
    packed: tl.tensor,
    factors: tl.tensor,
    orbits: tl.tensor,
    weight_steps: tl.tensor,
    steps_per_part: tl.tensor,
    pixels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    packed_pixels: tl.tensor,
    packed_height: tl.tensor,
    packed_width: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    ORDER: tl.constexpr,
    SIZE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
    SCALE: tl.constexpr,
) -> None:
    """The gradient of w as [part, output orbit, h, chunk, tap, DEPTH].

    A program makes ROWS of (chunk, tap, lane) for COLUMNS orbits, summing over a part of the
    pixels. Parts are kept apart because atomic additions would not be deterministic.
    """
    tiles, part = tl.cdiv(orbits, COLUMNS), tl.program_id(1)
    tile = tl.program_id(0) % tiles
    term = tl.program_id(0) // tiles * ROWS + tl.arange(0, ROWS)
    weight_step = tl.minimum(term // DEPTH, weight_steps - 1)[:, None]
    lanes = packed + (term % DEPTH)[:, None]
    steps = tl.cdiv(pixels, DEPTH)

    sums = _zeros(ORDER, ROWS, COLUMNS)
    first = part * steps_per_part
    count = tl.minimum(steps_per_part, steps - first)
    tl.assume(count > 0)
    for done in range(count):
        step = first + done
        # Past the end the factors are zero.
        pixel = tl.minimum(step * DEPTH + tl.arange(0, DEPTH), pixels - 1)
        image, row, column = locate(pixel, height, width)
        corner = (image * packed_height + row * row_stride) * packed_width + column * column_stride
        corners = lanes + corner.to(tl.int64)[None, :] * DEPTH
        u = _gather(
            corners, weight_step, packed_pixels, packed_width, ORDER, SIZE, DEPTH, PRECISION
        )
        g = _load_factors(factors, tile.to(tl.int64) * steps + step, ORDER, COLUMNS, DEPTH)
        u, g = transpose_block(u, ORDER), transpose_block(g, ORDER)
        sums = multiply_add(sums, u, g, ORDER, PRECISION)

    w = inverse_transform(transpose_block(sums, ORDER), ORDER, SCALE)
    orbit = tile * COLUMNS + tl.arange(0, COLUMNS)
    inside = (term < weight_steps * DEPTH)[:, None] & (orbit < orbits)
    for h in tl.static_range(ORDER):
        start = ((part.to(tl.int64) * orbits + orbit) * ORDER + h) * weight_steps * DEPTH
        tl.store(partial_sums + start + term[:, None], w[h], inside)
