"""The packed images' layout, against padding and slicing."""

import itertools

import numpy as np

from filtra_escnn._fourier.cuda.frame import Frame


def packed(axis, images):
    """[phase, place] of images of one axis, which number their pixels from 1."""
    places = np.arange(images * axis.places + axis.reach)
    at = places % axis.places * axis.stride + np.arange(axis.phases)[:, None] - axis.margin
    inside = (at >= 0) & (at % axis.spacing == 0) & (at // axis.spacing < axis.size)
    return np.where(inside & (places < images * axis.places), at // axis.spacing + 1, 0)


def test_every_window_finds_its_pixels_and_its_padding():
    geometries = itertools.product(range(1, 10), range(1, 8), (1, 2), range(9), (False, True))
    for size, taps, stride, padding, is_adjoint in geometries:
        outputs = (size + 2 * padding - taps) // stride + 1
        if outputs < 1:
            continue
        pairs = [(n, n) for n in (size, outputs, stride, padding)]
        axis = Frame.of(2, *pairs[:2], taps, *pairs[2:], is_adjoint).rows
        window, tap = np.ogrid[: axis.windows, :taps]
        if is_adjoint:
            source, is_between = np.divmod(window + padding - (taps - 1 - tap), stride)
        else:
            source, is_between = window * stride + tap - padding, 0
        expected = np.where((source >= 0) & (source < axis.size) & (is_between == 0), source + 1, 0)
        for start in 0, axis.places:
            found = packed(axis, 2)[tap % axis.stride, start + window + tap // axis.stride]
            assert np.array_equal(found, expected), axis


def test_neighbouring_lines_share_their_padding():
    frame = Frame.of(10, (28, 28), (28, 28), 5, (1, 1), (2, 2), False)
    assert frame.pixels == 10 * 30 * 30
