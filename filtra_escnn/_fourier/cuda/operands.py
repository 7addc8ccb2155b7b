"""The operands of the tensor cores, and their block-diagonal product.

A warp multiplies 16 rows of the left operand from its registers. Thread 4g + t holds the rows g
and g + 8, and of each row every fourth 32-bit word, starting with word t. The order of the rows and
of the summed terms is ours to choose. So a thread loads what lies together in memory, and
`by_pixel` or `by_lane` renames it to the places that the thread holds. Nothing moves, and the
left operand needs no shared memory.
"""

import triton
import triton.language as tl
from triton.language.target_info import cuda_capability_geq


@triton.jit
def swap_digits(
    index: tl.tensor, HIGH: tl.constexpr, LOW: tl.constexpr, UNIT: tl.constexpr
) -> tl.tensor:
    """Where a place in [..., HIGH, LOW, UNIT] lies in [..., LOW, HIGH, UNIT]."""
    high, low = index // (LOW * UNIT) % HIGH, index // UNIT % LOW
    return index + (low * (HIGH - 1) - high * (LOW - 1)) * UNIT


@triton.jit
def by_pixel(tiles: tl.tuple, ROWS: tl.constexpr, DEPTH: tl.constexpr) -> tl.tuple:
    """Rows are pixels and terms are lanes, from tiles of [(pixel, t), a quarter of the lanes]."""
    WORD: tl.constexpr = 32 // tiles[0].dtype.primitive_bitwidth
    operands: tl.tuple = ()
    for i in tl.static_range(len(tiles)):
        tile = tl.reshape(tiles[i], (2, ROWS // 16, 8, 4, DEPTH // 4 // WORD, WORD))
        operands += (tl.reshape(tl.permute(tile, (1, 0, 2, 4, 3, 5)), (ROWS, DEPTH)),)
    return operands


@triton.jit
def row_of_pixel(pixel: tl.tensor, ROWS: tl.constexpr) -> tl.tensor:
    return swap_digits(pixel, 2, ROWS // 16, 8)


@triton.jit
def term_of_lane(lane: tl.tensor, DEPTH: tl.constexpr, WORD: tl.constexpr) -> tl.tensor:
    return swap_digits(lane, 4, DEPTH // 4 // WORD, WORD)


@triton.jit
def by_lane(tiles: tl.tuple, ROWS: tl.constexpr, DEPTH: tl.constexpr) -> tl.tuple:
    """Rows are lanes and terms are pixels, from tiles of [(pixel // 4, pair, pixel % 4), 2]."""
    WORD: tl.constexpr = 32 // tiles[0].dtype.primitive_bitwidth
    operands: tl.tuple = ()
    for i in tl.static_range(len(tiles)):
        tile = tl.reshape(tiles[i], (DEPTH // 4 // WORD, WORD, ROWS // 16, 8, 4, 2))
        operands += (tl.reshape(tl.permute(tile, (2, 5, 3, 0, 4, 1)), (ROWS, DEPTH)),)
    return operands


@triton.jit
def lane_of_row(row: tl.tensor) -> tl.tensor:
    return swap_digits(row, 2, 8, 1)


@triton.jit
def pixel_of_term(term: tl.tensor, WORD: tl.constexpr) -> tl.tensor:
    return swap_digits(term, 4, WORD, 1)


@triton.jit
def zero_sums(ORDER: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tuple:
    """One tile for each 1×1 block, and one for each row of the larger block."""
    sums: tl.tuple = ()
    for i in tl.static_range(ORDER // 2 + 2):
        sums += (tl.zeros((ROWS, COLUMNS * (1 if i < ORDER // 2 else ORDER // 4)), tl.float32),)
    return sums


@triton.jit
def components(sums: tl.tuple, ORDER: tl.constexpr) -> tl.tuple:
    """One tile for each Fourier component."""
    if ORDER == 8:
        sums = (sums[0], sums[1], sums[2], sums[3]) + halves(sums[4]) + halves(sums[5])
    return sums


@triton.jit
def halves(tile: tl.tensor) -> tl.tuple:
    pairs = tl.permute(tl.reshape(tile, (tile.shape[0], 2, tile.shape[1] // 2)), (0, 2, 1))
    left, right = tl.split(pairs)
    return left, right


@triton.jit
def _beside(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    pairs = tl.permute(tl.join(left, right), (0, 2, 1))
    return tl.reshape(pairs, (left.shape[0], 2 * left.shape[1]))


@triton.jit
def _awaited(total: tl.tensor) -> tl.tensor:
    """The same sum, once every product that was started so far has finished.

    On Hopper, Triton 3.6 leaves a loop's last product running while the next turn overwrites the
    registers that it reads (triton-lang/triton#9433). It has to wait before a move that it cannot
    see through.
    """
    if cuda_capability_geq(9) and not cuda_capability_geq(10):
        total = tl.inline_asm_elementwise(
            "mov.b32 $0, $1;", "=r,r", [total], tl.float32, is_pure=True, pack=1
        )
    return total


@triton.jit
def multiply_add(
    sums: tl.tuple, u: tl.tuple, factors: tl.tensor, ORDER: tl.constexpr, PRECISION: tl.constexpr
) -> tl.tuple:
    """Adds the block-diagonal product of u and `factors`, a pointer to [component, column, term].

    Each sum takes one product, because Triton would wait between two.
    """
    DEPTH: tl.constexpr = u[0].shape[1]
    COLUMNS: tl.constexpr = sums[0].shape[1]
    SCALARS: tl.constexpr = ORDER // 2
    term, column = tl.arange(0, DEPTH)[:, None], tl.arange(0, COLUMNS)[None, :]
    result: tl.tuple = ()
    for i in tl.static_range(SCALARS):
        scalar = tl.load(factors + (i * COLUMNS + column) * DEPTH + term)
        result += (tl.dot(u[i], scalar, sums[i], input_precision=PRECISION),)

    term, column = tl.arange(0, 2 * DEPTH)[:, None], tl.arange(0, COLUMNS * ORDER // 4)[None, :]
    component = SCALARS + column // COLUMNS * 2 + term // DEPTH
    block = tl.load(factors + (component * COLUMNS + column % COLUMNS) * DEPTH + term % DEPTH)
    # The block of C4 is a complex number, and that of D4 a 2×2 matrix.
    second_row = _beside(u[3], -u[2]) if ORDER == 4 else _beside(u[6], u[7])
    first_row = _beside(u[SCALARS], u[SCALARS + 1])
    return result + (
        tl.dot(first_row, block, sums[SCALARS], input_precision=PRECISION),
        _awaited(tl.dot(second_row, block, sums[SCALARS + 1], input_precision=PRECISION)),
    )
