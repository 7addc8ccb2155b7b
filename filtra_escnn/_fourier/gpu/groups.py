"""The Fourier transforms of C4 and D4 in Triton. A function on H is a tuple of 4 or 8 tiles."""

import triton
import triton.language as tl
from triton.language.target_info import cuda_capability_geq


@triton.jit
def moved_tap(tap: tl.tensor, h: tl.constexpr, SIZE: tl.constexpr, pitch: tl.tensor) -> tl.tensor:
    """The offset of h.tap in an image whose rows are `pitch` apart."""
    row, column = tap // SIZE, tap % SIZE
    if h >= 4:
        row = SIZE - 1 - row
    for _turn in tl.static_range(h % 4):
        row, column = SIZE - 1 - column, row
    return row * pitch + column


@triton.jit
def _transform_turns(u0: tl.tensor, u1: tl.tensor, u2: tl.tensor, u3: tl.tensor) -> tl.tuple:
    even, odd = u0 + u2, u1 + u3
    return even + odd, even - odd, u0 - u2, u1 - u3


@triton.jit
def transform(u: tl.tuple, ORDER: tl.constexpr) -> tl.tuple:
    a = _transform_turns(u[0], u[1], u[2], u[3])
    if ORDER == 8:
        b = _transform_turns(u[4], u[5], u[6], u[7])
        characters = a[0] + b[0], a[0] - b[0], a[1] + b[1], a[1] - b[1]
        a = characters + (a[2] + b[2], b[3] - a[3], a[3] + b[3], a[2] - b[2])
    return a


@triton.jit
def _invert_turns(
    y0: tl.tensor, y1: tl.tensor, y2: tl.tensor, y3: tl.tensor, SCALE: tl.constexpr
) -> tl.tuple:
    even, odd = (y0 + y1) * (SCALE / 4), (y0 - y1) * (SCALE / 4)
    cosine, sine = y2 * (SCALE / 2), y3 * (SCALE / 2)
    return even + cosine, odd + sine, even - cosine, odd - sine


@triton.jit
def inverse_transform(y: tl.tuple, ORDER: tl.constexpr, SCALE: tl.constexpr) -> tl.tuple:
    if ORDER == 4:
        u = _invert_turns(y[0], y[1], y[2], y[3], SCALE)
    else:
        u = _invert_turns(y[0] + y[1], y[2] + y[3], y[4] + y[7], y[6] - y[5], SCALE / 2)
        u += _invert_turns(y[0] - y[1], y[2] - y[3], y[4] - y[7], y[6] + y[5], SCALE / 2)
    return u


@triton.jit
def transpose_block(y: tl.tuple, ORDER: tl.constexpr) -> tl.tuple:
    """With this on both operands and the result, `multiply_add` gives the weight gradient."""
    if ORDER == 8:
        y = y[0], y[1], y[2], y[3], y[4], y[6], y[5], y[7]
    return y


@triton.jit
def rounded(values: tl.tuple, ORDER: tl.constexpr, PRECISION: tl.constexpr) -> tl.tuple:
    """Tensor cores truncate to TF32, which shrinks every product. Half a last place undoes that."""
    result: tl.tuple = ()
    for h in tl.static_range(ORDER):
        value = values[h]
        if PRECISION == "tf32":
            sign_and_exponent = value.to(tl.int32, bitcast=True) & -0x800000
            value += sign_and_exponent.to(tl.float32, bitcast=True) * (1 / 2048)
        result += (value,)
    return result


@triton.jit
def _add_two_products(
    total: tl.tensor, a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor, MODE: tl.constexpr
) -> tl.tensor:
    return tl.dot(c, d, tl.dot(a, b, total, input_precision=MODE), input_precision=MODE)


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
    y: tl.tuple, u: tl.tuple, w: tl.tuple, ORDER: tl.constexpr, PRECISION: tl.constexpr
) -> tl.tuple:
    """y plus the block-diagonal product of u and w: the terms of `block_table`."""
    sums: tl.tuple = ()
    for i in tl.static_range(ORDER // 2):
        sums += (tl.dot(u[i], w[i], y[i], input_precision=PRECISION),)
    if ORDER == 4:
        sums += (
            _add_two_products(y[2], u[2], w[2], u[3], w[3], PRECISION),
            _awaited(_add_two_products(y[3], u[3], w[2], -u[2], w[3], PRECISION)),
        )
    else:
        sums += (
            _add_two_products(y[4], u[4], w[4], u[5], w[5], PRECISION),
            _add_two_products(y[5], u[4], w[6], u[5], w[7], PRECISION),
            _add_two_products(y[6], u[6], w[4], u[7], w[5], PRECISION),
            _awaited(_add_two_products(y[7], u[6], w[6], u[7], w[7], PRECISION)),
        )
    return sums
