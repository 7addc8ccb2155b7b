"""The compiled kernels against a dense convolution in float64."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from fourier_layers import any_layers, check_every_plan
from fourier_reference import Case, assert_matches, running
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ESCNN

from filtra_escnn._fourier.cpu import backend, schedule
from filtra_escnn._fourier.cpu.blocks import cut
from filtra_escnn._jit import runtime
from filtra_escnn._jit.compiler import runnable_targets
from filtra_escnn._jit.language import kernel

NCHW, NHWC = FORMATS = torch.contiguous_format, torch.channels_last


OTHERS = [pytest.param(t, marks=pytest.mark.slow) for t in runnable_targets()[1:]]


@pytest.fixture(params=[runtime.TARGET, *OTHERS], ids=lambda target: target.name, scope="module")
def target(request):
    return request.param


@st.composite
def cases(draw):
    kernel_size = draw(st.integers(1, 7))
    padding = draw(st.tuples(*[st.integers(0, kernel_size + 1)] * 2))
    return Case(
        order=draw(st.sampled_from([4, 8])),
        in_orbits=draw(st.integers(1, 9)),
        out_orbits=draw(st.integers(1, 11)),
        kernel_size=kernel_size,
        batch=draw(st.integers(1, 4)),
        size=tuple(max(1, kernel_size - 2 * p) + draw(st.integers(0, 10)) for p in padding),
        stride=draw(st.sampled_from([(1, 1), (2, 2), (1, 2), (2, 1), (3, 5)])),
        padding=padding,
        x_format=draw(st.sampled_from(FORMATS)),
        grad_format=draw(st.sampled_from(FORMATS)),
        has_bias=draw(st.booleans()),
        seed=draw(st.integers(0, 2**16)),
    )


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(case=cases(), threads=st.integers(1, 3))
def test_random_layers_match_dense(target, case, threads):
    with running(target._replace(checked=True), threads):
        case.check()


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(
    layer=any_layers(),
    threads=st.integers(1, 3),
    layout=st.sampled_from(FORMATS),
    seed=st.integers(0, 99),
)
@pytest.mark.filterwarnings("ignore:.* is off centre")
def test_every_plan_of_every_layer_matches_dense(target, layer, threads, layout, seed):
    torch.manual_seed(seed)
    span = layer.dilation * layer.kernel_size
    x = torch.randn(1 + seed % 3, layer.in_type.size, span + 4 + seed % 5, span + 6 + seed % 29)
    with running(target._replace(checked=True), threads):
        check_every_plan(layer, x.contiguous(memory_format=layout))


@pytest.mark.parametrize("basis", ["filtra-full", "filtra-smooth"])
def test_a_17x17_kernel(basis):
    fields = ESCNN.mixed("C8")
    layer = ESCNN.nn.R2Conv(fields, fields, 17, padding=8, basis=basis, algorithm="fourier")
    check_every_plan(layer, torch.randn(2, fields.size, 20, 23))


@pytest.mark.parametrize("transposed", [False, True])
def test_many_fields_on_one_pixel_and_on_many(target, transposed):
    space = ESCNN.space("D8")
    fields = ESCNN.regular(space, 26) + ESCNN.scalars(space, 30)
    cls = ESCNN.nn.R2ConvTransposed if transposed else ESCNN.nn.R2Conv
    layer = cls(fields, fields, 3, padding=1, basis="filtra-smooth", algorithm="fourier")
    with running(target, threads=3):
        check_every_plan(layer, torch.randn(1, fields.size, 1, 1))
    with running(target, threads=1):
        check_every_plan(layer, torch.randn(1, fields.size, 6, 10))


def test_one_pixel_of_a_window_that_is_wider_than_a_tile(target):
    fields = ESCNN.mixed("C8") + ESCNN.mixed("C8")
    options = {"dilation": 30, "groups": 2, "basis": "filtra-smooth", "algorithm": "fourier"}
    layer = ESCNN.nn.R2Conv(fields, fields, 3, **options)
    with running(target, threads=3):
        check_every_plan(layer, torch.randn(1, fields.size, 61, 61))


BEYOND_ONE_BLOCK = {
    "row bands": {"size": (70, 33), "batch": 1},
    "column bands": {
        "size": (9, 700),
        "kernel_size": 5,
        "padding": (2, 1),
        "batch": 1,
        "in_orbits": 1,
    },
    "one column": {"size": (2500, 1), "batch": 1},
    "many small images": {"size": (3, 3), "batch": 300, "padding": (0, 1), "order": 8},
    "blocks of padding alone": {"size": (2, 2), "padding": (4, 600), "batch": 1, "in_orbits": 1},
    "large filter": {
        "order": 8,
        "in_orbits": 25,
        "out_orbits": 26,
        "kernel_size": 7,
        "padding": (3, 3),
    },
    "several passes": {"in_orbits": 40, "out_orbits": 41, "size": (25, 14), "batch": 1},
    "one pixel": {"in_orbits": 37, "out_orbits": 11, "size": (3, 3), "padding": (0, 0), "batch": 1},
    "deep 1x1": {"in_orbits": 160, "out_orbits": 155, "kernel_size": 1, "padding": (0, 0)},
}


@pytest.mark.parametrize("name", BEYOND_ONE_BLOCK)
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("layout, threads", [(NCHW, 1), (NHWC, 4)])
def test_layers_beyond_one_block_match_dense(target, name, stride, layout, threads):
    formats = {"x_format": layout, "grad_format": layout}
    with running(target, threads):
        Case(**BEYOND_ONE_BLOCK[name], **formats, stride=(stride, stride)).check()


@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 3, "dilation": 7, "padding": 9},  # The halo is taller than a band.
        {"kernel_size": 5, "stride": (3, 1), "groups": 2},
        {"kernel_size": 3, "stride": 2, "dilation": 2, "padding": (30, 1)},
    ],
    ids=str,
)
@pytest.mark.parametrize("layout, threads", [(NCHW, 1), (NHWC, 3)])
@pytest.mark.filterwarnings("ignore:.* is off centre")
def test_sums_are_carried_from_band_to_band(target, options, layout, threads):
    fields = ESCNN.mixed("C8") + ESCNN.mixed("C8")
    layer = ESCNN.nn.R2Conv(fields, fields, **options, basis="filtra-smooth", algorithm="fourier")
    x = torch.randn(1, fields.size, 49, 171).contiguous(memory_format=layout)
    with running(target, threads):
        check_every_plan(layer, x)


@pytest.mark.parametrize("stride", [1, 2])
def test_same_inputs_and_threads_give_the_same_bits(target, stride):
    case = Case(batch=12, size=(20, 20), stride=(stride, stride))
    with running(target, threads=3):
        first, *others = (case.output_and_gradients(case.fourier) for _ in range(4))
    for other in others:
        assert all(map(torch.equal, first, other))


@pytest.mark.parametrize("layout", FORMATS)
def test_a_nan_reaches_only_the_pixels_that_see_it(target, layout):
    case = Case(batch=3, x_format=layout)
    case.x[1, :, 2, 0] = case.x[1, :, 0, -1] = torch.nan
    with running(target, threads=1):
        y = case.fourier(*case.operands)
    assert torch.equal(y.isnan(), case.dense(*case.operands).isnan())


@pytest.mark.parametrize("x_format", FORMATS)
@pytest.mark.parametrize("grad_format", FORMATS)
@pytest.mark.parametrize("stride", [1, 2])
def test_results_have_the_format_of_the_input(x_format, grad_format, stride):
    case = Case(x_format=x_format, grad_format=grad_format, stride=(stride, stride))
    y, x_grad, *_ = case.output_and_gradients(case.fourier)
    assert y.is_contiguous(memory_format=x_format)
    assert x_grad.is_contiguous(memory_format=x_format)


VIEWS = {
    "cropped": lambda t: torch.nn.functional.pad(t, (1, 2))[..., 1:-2],
    "some channels": lambda t: torch.cat([t, t], 1)[:, : t.shape[1]],
    "later images": lambda t: torch.cat([t + 1, t])[len(t) :],
    "transposed": lambda t: t.mT.contiguous().mT,
    "one image repeated": lambda t: t[:1].expand(t.shape),
    "one number repeated": lambda t: t[:1, :1, :1, :1].expand(t.shape),
}


@pytest.mark.parametrize("name", VIEWS)
@pytest.mark.parametrize("layout", FORMATS)
def test_views_are_read_correctly(name, layout):
    case = Case(x_format=layout, grad_format=layout)
    case.x, case.rows, case.grad = map(VIEWS[name], (case.x, case.rows, case.grad))
    case.bias = case.bias.repeat_interleave(2)[::2]
    case.check()
    plain = torch.conv2d(case.x, torch.ones(12, 8, 3, 3), padding=1)
    assert case.fourier(*case.operands).stride() == plain.stride()


@pytest.mark.parametrize("stride", [1, 2])
def test_an_empty_batch_gives_zero_gradients(stride):
    Case(batch=0, stride=(stride, stride)).check()


def test_long_sums_keep_their_precision():
    case = Case(in_orbits=1, out_orbits=1, batch=64, size=(64, 64), has_bias=False)
    case.x, case.grad = case.x.abs(), case.grad.abs()
    case.check()


def test_inference_mode():
    case = Case()
    with torch.inference_mode():
        assert_matches(case.fourier(*case.operands), case.dense(*case.operands))


PEAK_MEMORY = """
import re, sys, torch
from fourier_reference import Case

def kib(name):
    return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1])

torch.set_num_threads(2)
for layout in (torch.contiguous_format, torch.channels_last):
    for batch in (1, 1024):
        case = Case(in_orbits=4, out_orbits=4, batch=batch, size=(32, 32), has_bias=False,
                    x_format=layout, grad_format=layout)
        open("/proc/self/clear_refs", "w").write("5")
        before = kib("VmRSS")
        results = case.output_and_gradients(case.fourier)
        extra = kib("VmHWM") - before - sum(result.nbytes for result in results) // 1024
        del results
    print(extra)
"""


@pytest.mark.skipif(not os.access("/proc/self/clear_refs", os.W_OK), reason="needs Linux's /proc")
@pytest.mark.slow
def test_scratch_is_far_smaller_than_a_64_mib_batch():
    command = [sys.executable, "-c", PEAK_MEMORY]
    output = subprocess.check_output(command, cwd=Path(__file__).parent, text=True)
    assert max(map(int, output.split())) < 8 * 1024


def test_no_code_depends_on_the_batch_the_image_or_the_number_of_fields(monkeypatch):
    def check(**sizes):
        for stride in 1, 2:
            Case(**sizes, stride=(stride, stride)).check()

    check(size=(9, 9))
    monkeypatch.delattr(kernel, "_generate")
    check(in_orbits=5, out_orbits=7, batch=3, size=(40, 17))


@pytest.mark.parametrize("name", ["margin", "spacing", "output_spacing"])
def test_a_wrong_size_of_the_scratch_is_caught(monkeypatch, name):
    def too_small(*arguments):
        return cut(*arguments)._replace(**{name: 0})

    monkeypatch.setattr(schedule, "cut", too_small)
    monkeypatch.setattr(backend, "_program", backend._program.__wrapped__)
    case = Case()
    with running(runtime.TARGET._replace(checked=True), 1), pytest.raises(IndexError):
        case.fourier(*case.operands)
