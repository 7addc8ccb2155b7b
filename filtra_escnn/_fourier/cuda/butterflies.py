"""The Fourier transforms of C4 and D4 in Triton. A function on H is a tuple of 4 or 8 tiles."""

import triton
import triton.language as tl


@triton.jit
def moved_tap(tap: tl.tensor, h: tl.constexpr, SIZE: tl.constexpr) -> tl.tuple:
    """The row and the column of h.tap."""
    row, column = tap // SIZE, tap % SIZE
    if h >= 4:
        row = SIZE - 1 - row
    for _turn in tl.static_range(h % 4):
        row, column = SIZE - 1 - column, row
    return row, column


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
