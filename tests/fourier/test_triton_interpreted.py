"""The Triton kernels against float64 dense, in Triton's interpreter.

Triton decides on import whether it interprets, so the kernels run in a process of their own.
"""

import multiprocessing
import os
import random
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch
import triton_without_a_card as harness
from fourier_reference import TOLERANCE, Case
from reference_backend import Reference

from filtra_escnn._fourier.cuda import backend as cuda

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not cuda.HAS_TRITON, reason="Triton is not installed"),
]
FORMATS = torch.contiguous_format, torch.channels_last
TOLERANCES = {"float32": TOLERANCE, "tf32": 3e-3, "float16": 3e-3, "bfloat16": 2e-2}


def poisoned(like, size, **options):
    """Scratch starts as NaN, so that an entry that no kernel writes spoils the result."""
    tensor = like.new_zeros(size, **options)
    return tensor.fill_(torch.nan) if tensor.is_floating_point() else tensor


def start_interpreting():
    os.environ["TRITON_INTERPRET"] = "1"
    torch.set_num_threads(1)
    torch.Tensor.new_empty = poisoned
    harness.make_the_interpreter_faithful()


def interpret(case, precision, multiprocessors, prepare):
    if prepare is not None:
        prepare(case)
    with harness.settings(precision, multiprocessors):
        return [t.double().numpy() for t in harness.output_and_gradients(case, precision)]


@pytest.fixture(scope="module")
def interpreted():
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, start_interpreting) as process:

        def call(case, precision="float32", multiprocessors=132, prepare=None):
            results = process.submit(interpret, case, precision, multiprocessors, prepare).result()
            return list(map(torch.from_numpy, results))

        yield call


def check(results, case, precision="float32"):
    for actual, expected in zip(results, case.solved_by(Reference()), strict=True):
        error = TOLERANCES[precision] * float(expected.abs().max())
        torch.testing.assert_close(actual, expected.double(), rtol=0, atol=error)


@pytest.mark.parametrize(
    "order, kernel_size", [(8, 1), (4, 2), (4, 3), (8, 3), (8, 4), (8, 5), (4, 6), (4, 7)]
)
def test_every_kernel_size_at_a_random_geometry(interpreted, order, kernel_size):
    draw = random.Random(10 * order + kernel_size)
    padding = draw.randint(0, 3), draw.randint(0, 3)
    case = Case(
        order,
        draw.randint(1, 5),
        draw.randint(1, 5),
        kernel_size,
        batch=draw.randint(1, 2),
        size=tuple(max(1, kernel_size - 2 * p) + draw.randint(0, 4) for p in padding),
        stride=(draw.randint(1, 2), draw.randint(1, 2)),
        padding=padding,
        x_format=draw.choice(FORMATS),
        grad_format=draw.choice(FORMATS),
        has_bias=draw.random() < 0.5,
    )
    check(interpreted(case), case)


@pytest.mark.parametrize(
    "order, in_orbits, out_orbits, precision, layout",
    [
        (4, 17, 18, "float32", FORMATS[1]),
        (8, 17, 5, "float32", FORMATS[0]),
        (4, 3, 65, "tf32", FORMATS[0]),
        (8, 17, 3, "tf32", FORMATS[1]),
        (4, 33, 3, "float16", FORMATS[0]),
        (8, 3, 33, "float16", FORMATS[1]),
        (4, 3, 17, "bfloat16", FORMATS[1]),
        (8, 17, 3, "bfloat16", FORMATS[0]),
    ],
    ids=str,
)
def test_several_tiles_in_each_precision(
    interpreted, order, in_orbits, out_orbits, precision, layout
):
    layouts = {"x_format": layout, "grad_format": layout}
    case = Case(order, in_orbits, out_orbits, 2, batch=2, size=(6, 9), **layouts)
    check(interpreted(case, precision), case, precision)


@pytest.mark.parametrize("multiprocessors", [1, 2])
def test_parts_of_the_weight_gradient_that_take_several_steps(interpreted, multiprocessors):
    case = Case(kernel_size=2, batch=3, size=(5, 7))
    check(interpreted(case, multiprocessors=multiprocessors), case)


def test_tf32_is_rounded_and_not_truncated(interpreted):
    """Truncating both operands shrinks a result by 7e-4, and a deep network multiplies that."""
    case = Case(in_orbits=8, out_orbits=8, has_bias=False)
    expected = case.solved_by(Reference())
    for ours, exact in zip(interpreted(case, "tf32"), expected, strict=True):
        assert abs((ours * exact).sum() / exact.square().sum() - 1) < 1e-4
        assert (ours - exact).norm() > 1e-4 * exact.norm()


def test_float16_inputs_near_the_largest_do_not_overflow(interpreted):
    case = Case(order=8, kernel_size=1, has_bias=False)
    case.x, case.rows, case.grad = 6e4 * torch.rand_like(case.x), case.rows / 64, case.grad / 256
    check(interpreted(case, "float16"), case, "float16")


def test_slices_and_broadcasts(interpreted):
    case = Case()
    case.x = case.x.repeat_interleave(2, 1).mT.contiguous().mT[:, ::2]
    case.rows = case.rows.mT.contiguous().mT
    case.bias = case.bias.repeat_interleave(2)[::2]
    case.grad = case.grad[:1, :, :1].expand_as(case.grad)
    check(interpreted(case), case)


def spread_beyond_32_bits(case):
    """Only the few pages that are written take any memory."""
    memory = torch.empty(2**31 + 2**12, dtype=torch.float16)
    for name, start in ("x", 0), ("grad", 2**11):
        images = getattr(case, name)
        spread = memory[start:].as_strided(images.shape, (2**30, *images.stride()[1:]))
        setattr(case, name, spread.copy_(images))


def test_offsets_beyond_32_bits(interpreted):
    case = Case(batch=3, kernel_size=1, padding=(0, 0))
    check(interpreted(case, "float16", prepare=spread_beyond_32_bits), case, "float16")


def test_an_empty_batch(interpreted):
    y, x_grad, rows_grad = interpreted(Case(batch=0))
    assert y.shape == (0, 12, 5, 6) and x_grad.shape == (0, 8, 5, 6) and not rows_grad.any()
