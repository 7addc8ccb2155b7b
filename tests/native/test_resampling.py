"""`R2Upsampling` and `PointwiseAvgPool` by the compiled kernel, against the hosts' own."""

from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from module_cases import hosts_own_code
from support import ESCNN, run
from torch.testing import assert_close

from filtra_escnn._jit import runtime
from filtra_escnn._jit.compiler import runnable_targets
from filtra_escnn._native import suitable


def pairs(values):
    return st.tuples(values, values)


def scalars(host, count):
    return host.scalars(host.space("C4"), count)


def output_and_gradient(module, x):
    y = run(module, x := x.clone().requires_grad_())
    return y, *torch.autograd.grad(y, x, y.detach().cos())


def kernels_that_match(module, x, function=output_and_gradient):
    """They are as close to the hosts' results in float64 as the hosts' own in float32 are."""
    with (
        mock.patch.object(suitable, "FEWEST_VALUES", 0),
        mock.patch.object(runtime, "run", wraps=runtime.run) as kernel,
    ):
        actual = function(module, x)
    with hosts_own_code(module):
        results = zip(actual, function(module, x), function(module, x.double()), strict=True)
    for ours, hosts, exact in results:
        error, largest = (
            float(t.detach().nan_to_num().abs().max()) for t in (hosts - exact, exact)
        )
        assert ours.stride() == hosts.stride()
        assert_close(ours, exact.float(), rtol=0, atol=error + 5e-6 * largest, equal_nan=True)
    return [call.args[0] for call in kernel.call_args_list]


BOTH = ["resample", "resample_gradient"]


def on_every_target(module, x, threads):
    for target in runnable_targets():
        with (
            mock.patch.multiple(runtime, TARGET=target._replace(checked=True), VALUES_PER_THREAD=1),
            mock.patch.object(torch, "get_num_threads", lambda: threads),
        ):
            assert kernels_that_match(module, x) == BOTH


SHAPES = st.tuples(st.integers(2, 3), st.integers(4, 30), st.integers(2, 40), st.integers(2, 40))
SCALES = st.sampled_from([2, 3, 1, 1.5, 1.01, 2.7, 0.6])


@settings(max_examples=80)
@given(
    SHAPES,
    st.fixed_dictionaries({"scale_factor": SCALES | pairs(SCALES)})
    | st.fixed_dictionaries({"size": pairs(st.integers(2, 90))}),
    st.booleans(),
    st.integers(1, 3),
)
def test_any_upsampling(shape, options, align_corners, threads):
    torch.manual_seed(0)
    module = ESCNN.nn.R2Upsampling(scalars(ESCNN, shape[1]), **options, align_corners=align_corners)
    on_every_target(module, torch.randn(shape), threads)


@settings(max_examples=50)
@given(
    SHAPES,
    pairs(st.sampled_from([2, 1, 3, 4, 7, 8])),
    pairs(st.integers(1, 5)),
    pairs(st.integers(0, 2)),
    st.integers(1, 3),
)
def test_any_average(shape, size, stride, padding, threads):
    torch.manual_seed(0)
    padding = tuple(min(p, k // 2) for p, k in zip(padding, size, strict=True))
    module = ESCNN.nn.PointwiseAvgPool(scalars(ESCNN, shape[1]), size, stride, padding)
    sides = (side + k for side, k in zip(shape[2:], size, strict=True))
    on_every_target(module, torch.randn(*shape[:2], *sides), threads)


@settings(max_examples=40)
@given(
    st.tuples(*[st.integers(4, 11)] * 3),
    st.sampled_from([2, 1, 1.5, 0.6, (1, 2, 2), (3, 0.6, 1)]),
    st.tuples(*[st.integers(1, 4)] * 3),
    st.booleans(),
)
def test_any_volume(sides, scale, size, option):
    torch.manual_seed(0)
    fields, x = ESCNN.scalars(ESCNN.gspaces.invOnR3(), 5), torch.randn(2, 5, *sides)
    padding = tuple(option * side // 2 for side in size)
    pool = ESCNN.nn.PointwiseAvgPool3D(fields, size, size[::-1], padding)
    for module in ESCNN.nn.R3Upsampling(fields, scale, align_corners=option), pool:
        on_every_target(module, x, threads=2)


@pytest.mark.parametrize(
    "name, shape, options, kernels",
    [
        ("R2Upsampling", (2, 24, 32, 33), {"scale_factor": 2}, BOTH),
        ("R2Upsampling", (5, 13, 40, 9), {"size": (21, 107)}, BOTH),
        ("R2Upsampling", (9, 3, 19, 21), {"size": 50}, BOTH),
        ("R2Upsampling", (9, 1, 32, 32), {"scale_factor": 2}, BOTH),
        ("R2Upsampling", (2, 24, 32, 32), {"scale_factor": 2, "mode": "nearest"}, []),
        ("PointwiseAvgPool", (2, 24, 9, 9), {"kernel_size": 2}, BOTH),
        ("PointwiseAvgPool", (2, 24, 9, 9), {"kernel_size": 2, "ceil_mode": True}, []),
        ("PointwiseAvgPool", (2, 24, 9, 9), {"kernel_size": 3}, BOTH),
        ("PointwiseAvgPool", (2, 24, 9, 9), {"kernel_size": 9}, []),
        ("PointwiseAvgPool", (2, 24, 9, 9), {"kernel_size": (2,)}, []),
    ],
    ids=str,
)
def test_which_kernels_run_and_where_a_nan_reaches(host, name, shape, options, kernels):
    module, x = getattr(host.nn, name)(scalars(host, shape[1]), **options), torch.randn(shape)
    x[1, 0, 3, -1] = x[0, -1, 0, 0] = torch.nan
    assert kernels_that_match(module, x) == kernels


@pytest.mark.parametrize("name", ["R2Upsampling", "PointwiseAvgPool"])
def test_gradients_of_any_layout_in_batches_and_twice(name):
    def gradients(module, x):
        y = run(module, x)
        seeds = torch.stack([y.detach().cos(), y.detach().sin()])
        last = seeds[0].contiguous(memory_format=torch.channels_last)
        (first,) = torch.autograd.grad(y.sin().sum(), x, create_graph=True)
        return [
            *torch.autograd.grad(y, x, last, retain_graph=True),
            *torch.autograd.grad(y.sum(), x, retain_graph=True),
            *torch.autograd.grad(y, x, seeds, is_grads_batched=True, retain_graph=True),
            *torch.autograd.grad(first.square().sum(), x),
        ]

    module = getattr(ESCNN.nn, name)(scalars(ESCNN, 12), 2)
    assert kernels_that_match(module, torch.randn(2, 12, 7, 9, requires_grad=True), gradients)
