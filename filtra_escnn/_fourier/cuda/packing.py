"""Kernels that copy operands into the layouts that the products read, and the result out of one.

Orbits are taken a few at a time, the lanes of a chunk, and filled up with zeros. Then every load
of a product is aligned and unmasked, whatever the channel tables and the memory format.

    images      [chunk, h, phase, pixel of the `Frame`, lane]
    factors     [tile, step, Fourier component, COLUMNS, DEPTH]

A step is a chunk and a tap for weights, and DEPTH pixels for the output's gradient. A channel
table is [orbit, h]. Pixels are counted in 32 bits, and addresses in 64.
"""

import triton
import triton.language as tl

from .butterflies import inverse_transform, moved_tap, transform, transpose_block
from .jit import kernel
from .operands import lane_of_row, pixel_of_term, term_of_lane


@triton.jit
def locate(pixel: tl.tensor, height: tl.tensor, width: tl.tensor) -> tl.tuple:
    """Its image, row and column. Unsigned division takes half the instructions."""
    line = (pixel.to(tl.uint32) // width.to(tl.uint32)).to(tl.int32)
    image = (line.to(tl.uint32) // height.to(tl.uint32)).to(tl.int32)
    return image, line - image * height, pixel - line * width


@triton.jit
def _load_by_rows(pointers: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """Triton cannot tell which axis of a gather is close in memory; a flat one leaves no choice."""
    return tl.reshape(tl.load(tl.ravel(pointers), tl.ravel(mask), other=0.0), pointers.shape)


@triton.jit
def _load_channels(
    images: tl.tensor,
    shape: tl.tuple,
    strides: tl.tuple,
    place: tl.tuple,
    entries: tl.tensor,
    has_entry: tl.tensor,
    CHANNELS_LAST: tl.constexpr,
) -> tl.tensor:
    """[pixel, entry], read along whichever lies closer together, with zeros outside the images."""
    image, row, column = place
    inside = (image < shape[0]) & (row >= 0) & (row < shape[2])
    inside &= (column >= 0) & (column < shape[3])
    pixels = images + image.to(tl.int64) * strides[0]
    pixels += row.to(tl.int64) * strides[2] + column.to(tl.int64) * strides[3]
    channels = tl.load(entries, has_entry, other=0).to(tl.int64) * strides[1]
    if CHANNELS_LAST:
        tile = _load_by_rows(pixels[:, None] + channels, inside[:, None] & has_entry)
    else:
        tile = tl.trans(_load_by_rows(pixels + channels[:, None], inside & has_entry[:, None]))
    return tile


@triton.jit
def _rounded(value: tl.tensor, PRECISION: tl.constexpr) -> tl.tensor:
    """Tensor cores truncate to TF32, which shrinks every product. Half a last place undoes that."""
    if PRECISION == "tf32":
        sign_and_exponent = value.to(tl.int32, bitcast=True) & -0x800000
        value += sign_and_exponent.to(tl.float32, bitcast=True) * (1 / 2048)
    return value


@triton.jit
def _unspaced(at: tl.tensor, SPACING: tl.constexpr) -> tl.tensor:
    return at if SPACING == 1 else tl.where(at % SPACING == 0, at // SPACING, -1)


@kernel("packed")
def pack_images(
    packed: tl.tensor,
    images: tl.tensor,
    table: tl.tensor,
    batch: tl.tensor,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    image_stride: tl.tensor,
    channel_stride: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    plane: tl.tensor,
    lines: tl.tensor,
    pitch: tl.tensor,
    top: tl.tensor,
    left: tl.tensor,
    ORDER: tl.constexpr,
    STRIDE: tl.constexpr,
    PHASES: tl.constexpr,
    SPACING: tl.constexpr,
    PIXELS: tl.constexpr,
    LANES: tl.constexpr,
    SCALE: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
) -> None:
    """A program fills PIXELS pixels of one chunk and one phase. `Frame` says what goes where."""
    PLANES: tl.constexpr = PHASES[0] * PHASES[1]
    chunks, phase = tl.cdiv(channels, ORDER * LANES), tl.program_id(0) % PLANES
    chunk = tl.program_id(0) // PLANES % chunks
    pixel = tl.program_id(0) // PLANES // chunks * PIXELS + tl.arange(0, PIXELS)
    image, y, x = locate(pixel, lines, pitch)
    row = _unspaced(y * STRIDE[0] + phase // PHASES[1] - top, SPACING[0])
    column = _unspaced(x * STRIDE[1] + phase % PHASES[1] - left, SPACING[1])
    shape = batch, channels, height, width
    strides = image_stride, channel_stride, row_stride, column_stride
    entry = chunk * LANES * ORDER + tl.arange(0, LANES * ORDER)
    tile = _load_channels(
        images, shape, strides, (image, row, column), table + entry, entry < channels, CHANNELS_LAST
    )
    if SCALE != 1:
        tile *= SCALE
    tile = tl.permute(tl.reshape(tile, (PIXELS, LANES, ORDER)), (2, 0, 1))
    planes = ((chunk * ORDER + tl.arange(0, ORDER)) * PLANES + phase).to(tl.int64)
    target = packed + (planes[:, None] * plane + pixel) * LANES
    tl.store(target[:, :, None] + tl.arange(0, LANES), tile)


@kernel("factors")
def pack_gradient(
    factors: tl.tensor,
    images: tl.tensor,
    table: tl.tensor,
    batch: tl.tensor,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    image_stride: tl.tensor,
    channel_stride: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    steps: tl.tensor,
    lines: tl.tensor,
    pitch: tl.tensor,
    ORDER: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
) -> None:
    """The Fourier transform of the output's gradient. A program makes one step of one tile.

    It lies in the input's frame, with zeros in the margins, so that a tap is one shift for all.
    """
    term = tl.arange(0, DEPTH)
    WORD: tl.constexpr = 32 // factors.dtype.element_ty.primitive_bitwidth
    place = locate(tl.program_id(0) % steps * DEPTH + pixel_of_term(term, WORD), lines, pitch)
    orbit = tl.program_id(0) // steps * COLUMNS + tl.arange(0, COLUMNS)
    shape = batch, channels, height, width
    strides = image_stride, channel_stride, row_stride, column_stride
    values: tl.tuple = ()
    for h in tl.static_range(ORDER):
        entries, has_entry = table + orbit * ORDER + h, orbit * ORDER < channels
        tile = _load_channels(images, shape, strides, place, entries, has_entry, CHANNELS_LAST)
        values += (tile.to(tl.float32),)
    values = transpose_block(transform(values, ORDER), ORDER)
    target = factors + tl.program_id(0).to(tl.int64) * (ORDER * COLUMNS * DEPTH)
    target += term[:, None] + tl.arange(0, COLUMNS) * DEPTH
    for i in tl.static_range(ORDER):
        tl.store(target + i * COLUMNS * DEPTH, _rounded(values[i], PRECISION))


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
        y, x = moved_tap(tap, 2 if ADJOINT else h, SIZE)
        values += (tl.load(source + y * SIZE + x, inside, other=0.0).to(tl.float32),)
    values = transform(values, ORDER)
    step = ((column // COLUMNS).to(tl.int64) * chunks + chunk) * (SIZE * SIZE) + tap
    term = term_of_lane(lane, DEPTH, 32 // factors.dtype.element_ty.primitive_bitwidth)
    target = factors + (step * (ORDER * COLUMNS) + column % COLUMNS) * DEPTH + term
    for i in tl.static_range(ORDER):
        tl.store(target + i * COLUMNS * DEPTH, _rounded(values[i], PRECISION), tap < SIZE * SIZE)


@kernel("partial_sums")
def unpack_weights(
    rows: tl.tensor,
    partial_sums: tl.tensor,
    table: tl.tensor,
    in_orbits: tl.tensor,
    out_orbits: tl.tensor,
    parts: tl.tensor,
    ORDER: tl.constexpr,
    SIZE: tl.constexpr,
    TAPS: tl.constexpr,
    PARTS: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    SCALE: tl.constexpr,
) -> None:
    """Adds up the parts of w and transforms them back. A program makes one chunk of one row."""
    chunks = tl.cdiv(in_orbits, LANES)
    out_orbit, chunk = (tl.program_id(0) // chunks).to(tl.int64), tl.program_id(0) % chunks
    row, tap = tl.arange(0, LANES)[None, :], tl.arange(0, TAPS)[:, None]
    per_component = tl.cdiv(chunks * (SIZE * SIZE * LANES), ROWS).to(tl.int64) * ROWS
    source = partial_sums + (chunk * (SIZE * SIZE) + tap) * LANES + row
    sums: tl.tuple = ()
    for _i in tl.static_range(ORDER):
        sums += (tl.zeros((PARTS, TAPS, LANES), tl.float32),)
    for first in range(0, parts, PARTS):
        part = first + tl.arange(0, PARTS)[:, None, None]
        starts = source + (part * out_orbits + out_orbit) * ORDER * per_component
        inside = (part < parts) & (tap < SIZE * SIZE)
        added: tl.tuple = ()
        for i in tl.static_range(ORDER):
            added += (sums[i] + tl.load(starts + i * per_component, inside, other=0.0),)
        sums = added

    w, orbit = inverse_transform(sums, ORDER, SCALE), chunk * LANES + lane_of_row(row)
    for h in tl.static_range(ORDER):
        channel = tl.load(table + orbit * ORDER + h, orbit < in_orbits, other=0)
        target = rows + (out_orbit * in_orbits * ORDER + channel) * (SIZE * SIZE)
        y, x = moved_tap(tap, h, SIZE)
        tl.store(target + y * SIZE + x, tl.sum(w[h], 0), (orbit < in_orbits) & (tap < SIZE * SIZE))
