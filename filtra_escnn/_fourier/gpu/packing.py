"""Kernels that copy operands into the layouts that the products read, and the result out of one.

Orbits are taken DEPTH at a time, a chunk, and filled up with zeros. Then every load of a product
is aligned and unmasked, whatever the channel tables and the memory format.

    images      [chunk, h, pixel of the padded batch, DEPTH]
    factors     [tile, step, Fourier component, COLUMNS, DEPTH]

A step is a chunk and a tap for weights, and DEPTH pixels for the output's gradient. A channel
table is [orbit, h]. Pixels are counted in 32 bits, and addresses in 64.
"""

import triton
import triton.language as tl

from .groups import moved_tap, rounded, transform
from .jit import kernel


@triton.jit
def locate(pixel: tl.tensor, height: tl.tensor, width: tl.tensor) -> tl.tuple:
    """Its image, row and column."""
    line = pixel // width
    image = line // height
    return image, line - image * height, pixel - line * width


@triton.jit
def _load_by_rows(pointers: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """Triton cannot tell which axis of a gather is close in memory; a flat one leaves no choice."""
    return tl.reshape(tl.load(tl.ravel(pointers), tl.ravel(mask), other=0.0), pointers.shape)


@triton.jit
def _load_channels(
    pixels: tl.tensor,
    has_pixel: tl.tensor,
    entries: tl.tensor,
    has_orbit: tl.tensor,
    channel_stride: tl.tensor,
    CHANNELS_LAST: tl.constexpr,
) -> tl.tensor:
    """[pixel, orbit], read along whichever of the two lies closer together in memory."""
    channels = tl.load(entries, has_orbit, other=0).to(tl.int64) * channel_stride
    if CHANNELS_LAST:
        tile = _load_by_rows(pixels[:, None] + channels, has_pixel[:, None] & has_orbit)
    else:
        tile = tl.trans(_load_by_rows(pixels + channels[:, None], has_pixel & has_orbit[:, None]))
    return tile


@kernel("packed")
def pack_images(
    packed: tl.tensor,
    images: tl.tensor,
    table: tl.tensor,
    orbits: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    image_stride: tl.tensor,
    channel_stride: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    packed_pixels: tl.tensor,
    packed_height: tl.tensor,
    packed_width: tl.tensor,
    top: tl.tensor,
    left: tl.tensor,
    row_spacing: tl.tensor,
    column_spacing: tl.tensor,
    ORDER: tl.constexpr,
    PIXELS: tl.constexpr,
    DEPTH: tl.constexpr,
    SCALE: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
) -> None:
    """Puts pixel (i, j) at (top + i · row_spacing, left + j · column_spacing), among zeros."""
    chunks = tl.cdiv(orbits, DEPTH)
    chunk = tl.program_id(0) % chunks
    pixel = tl.program_id(0) // chunks * PIXELS + tl.arange(0, PIXELS)
    image, y, x = locate(pixel, packed_height, packed_width)
    y, x = y - top, x - left
    row, column = y // row_spacing, x // column_spacing
    inside = (pixel < packed_pixels) & (y >= 0) & (x >= 0) & (row < height) & (column < width)
    inside &= (row * row_spacing == y) & (column * column_spacing == x)
    source = images + image.to(tl.int64) * image_stride
    source += row.to(tl.int64) * row_stride + column.to(tl.int64) * column_stride
    orbit = chunk * DEPTH + tl.arange(0, DEPTH)
    for h in tl.static_range(ORDER):
        entries = table + orbit * ORDER + h
        tile = _load_channels(
            source, inside, entries, orbit < orbits, channel_stride, CHANNELS_LAST
        )
        if SCALE != 1:
            tile *= SCALE
        target = packed + ((chunk * ORDER + h).to(tl.int64) * packed_pixels + pixel) * DEPTH
        tl.store(target[:, None] + tl.arange(0, DEPTH), tile, (pixel < packed_pixels)[:, None])


@kernel("factors")
def pack_gradient(
    factors: tl.tensor,
    images: tl.tensor,
    table: tl.tensor,
    orbits: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    image_stride: tl.tensor,
    channel_stride: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    pixels: tl.tensor,
    ORDER: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
) -> None:
    """The Fourier transform of the output's gradient. A program makes one step of one tile."""
    steps = tl.cdiv(pixels, DEPTH)
    pixel = tl.program_id(0) % steps * DEPTH + tl.arange(0, DEPTH)
    orbit = tl.program_id(0) // steps * COLUMNS + tl.arange(0, COLUMNS)
    image, row, column = locate(pixel, height, width)
    source = images + image.to(tl.int64) * image_stride
    source += row.to(tl.int64) * row_stride + column.to(tl.int64) * column_stride
    values: tl.tuple = ()
    for h in tl.static_range(ORDER):
        entries = table + orbit * ORDER + h
        tile = _load_channels(
            source, pixel < pixels, entries, orbit < orbits, channel_stride, CHANNELS_LAST
        )
        values += (tile.to(tl.float32),)
    values = rounded(transform(values, ORDER), ORDER, PRECISION)
    target = factors + tl.program_id(0).to(tl.int64) * (ORDER * COLUMNS * DEPTH)
    target += tl.arange(0, DEPTH)[:, None] + tl.arange(0, COLUMNS) * DEPTH
    for i in tl.static_range(ORDER):
        tl.store(target + i * COLUMNS * DEPTH, values[i])


@kernel("factors")
def pack_weights(
    factors: tl.tensor,
    rows: tl.tensor,
    table: tl.tensor,
    in_orbits: tl.tensor,
    out_orbits: tl.tensor,
    chunks: tl.tensor,
    ORDER: tl.constexpr,
    SIZE: tl.constexpr,
    TAPS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    SHARE: tl.constexpr,
    PRECISION: tl.constexpr,
    ADJOINT: tl.constexpr,
) -> None:
    """The Fourier transform of w. A program makes one chunk of SHARE columns.

    The input's gradient is the same convolution with the two sides exchanged, and with
    w[h, p, a] = rows[a, in[h⁻¹, m], -p].
    """
    index, tap = tl.arange(0, SHARE * DEPTH)[:, None], tl.arange(0, TAPS)[None, :]
    column = tl.program_id(0) // chunks * SHARE + index // DEPTH
    chunk, lane = tl.program_id(0) % chunks, index % DEPTH
    in_orbit, out_orbit = chunk * DEPTH + lane, column
    if ADJOINT:
        in_orbit, out_orbit = out_orbit, in_orbit
    inside = (in_orbit < in_orbits) & (out_orbit < out_orbits) & (tap < SIZE * SIZE)
    values: tl.tuple = ()
    for h in tl.static_range(ORDER):
        element = (4 - h) % 4 if ADJOINT and h < 4 else h
        channel = tl.load(table + in_orbit * ORDER + element, in_orbit < in_orbits, other=0)
        source = rows + (out_orbit.to(tl.int64) * in_orbits * ORDER + channel) * (SIZE * SIZE)
        source += moved_tap(tap, 2 if ADJOINT else h, SIZE, SIZE)
        values += (tl.load(source, inside, other=0.0).to(tl.float32),)
    values = rounded(transform(values, ORDER), ORDER, PRECISION)
    step = ((column // COLUMNS).to(tl.int64) * chunks + chunk) * (SIZE * SIZE) + tap
    target = factors + (step * (ORDER * COLUMNS) + column % COLUMNS) * DEPTH + lane
    for i in tl.static_range(ORDER):
        tl.store(target + i * COLUMNS * DEPTH, values[i], tap < SIZE * SIZE)


@kernel("sums")
def unpack_weights(
    rows: tl.tensor,
    sums: tl.tensor,
    table: tl.tensor,
    in_orbits: tl.tensor,
    ORDER: tl.constexpr,
    SIZE: tl.constexpr,
    TAPS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """From w as [output orbit, h, chunk, tap, DEPTH] to `rows`. A program moves one chunk."""
    chunks = tl.cdiv(in_orbits, DEPTH)
    out_orbit, chunk = (tl.program_id(0) // chunks).to(tl.int64), tl.program_id(0) % chunks
    lane, tap = tl.arange(0, DEPTH)[:, None], tl.arange(0, TAPS)[None, :]
    orbit = chunk * DEPTH + lane
    inside = (orbit < in_orbits) & (tap < SIZE * SIZE)
    for h in tl.static_range(ORDER):
        step = ((out_orbit * ORDER + h) * chunks + chunk) * (SIZE * SIZE) + tap
        channel = tl.load(table + orbit * ORDER + h, orbit < in_orbits, other=0)
        target = rows + (out_orbit * in_orbits * ORDER + channel) * (SIZE * SIZE)
        values = tl.load(sums + step * DEPTH + lane, tap < SIZE * SIZE)
        tl.store(target + moved_tap(tap, h, SIZE, SIZE), values, inside)
