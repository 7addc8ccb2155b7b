"""`InnerBatchNorm` by the compiled kernel, against the hosts' own."""

import copy
from unittest import mock

import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from module_cases import hosts_own_code
from support import ESCNN, run
from torch.testing import assert_close

from filtra_escnn._jit import runtime
from filtra_escnn._jit.compiler import runnable_targets
from filtra_escnn._native import suitable


def norm(host=ESCNN, fields=3, **options):
    module = host.nn.InnerBatchNorm(host.regular(host.space("C4"), fields), **options)
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter)
    return module


def inner(module):
    return next(module.children())


def two_steps(module, x):
    record = []
    for step in 1, 2:
        leaves = [(x * step).requires_grad_(), *module.parameters()]
        y = run(module, leaves[0])
        record.append([y.clone(), torch.autograd.grad(y.relu_(), leaves, x.cos())])
    return record, module.state_dict()


def as_the_host(module, function, calls, tolerance=0):
    stock = copy.deepcopy(module)
    with (
        mock.patch.object(suitable, "FEWEST_VALUES", 0),
        mock.patch.object(runtime, "run", wraps=runtime.run) as kernel,
    ):
        actual = function(module)
    assert kernel.call_count == calls
    with hosts_own_code(stock):
        expected = function(stock)
    assert_close(actual, expected, rtol=tolerance, atol=10 * tolerance, equal_nan=True)


@settings(max_examples=60)
@given(
    shape=st.tuples(st.integers(1, 4), st.integers(1, 9), st.integers(3, 30), st.integers(3, 30)),
    offset=st.sampled_from([0, 30]),
    options=st.fixed_dictionaries(
        {
            "eps": st.sampled_from([1e-5, 0.3]),
            "momentum": st.sampled_from([0.1, 0.013, 1.0]),
            "affine": st.booleans(),
            "track_running_stats": st.booleans(),
        }
    ),
)
def test_the_same_bits(shape, offset, options):
    torch.manual_seed(sum(shape))
    batch, fields, *size = shape
    x = torch.randn(batch, 4 * fields, *size) + offset
    for target in runnable_targets():
        # torch fuses a multiplication and an addition where the widest target does.
        tolerance = 0 if target == runnable_targets()[0] else 1e-4
        with mock.patch.object(runtime, "TARGET", target._replace(checked=True)):
            function = two_steps if target.name != "sse" else run
            module = norm(fields=fields, **options)
            calls = 2 if function is two_steps else 1
            as_the_host(module, lambda m, f=function: f(m, x), calls, tolerance)


def test_a_nan_spoils_only_its_field(host):
    x = torch.randn(2, 12, 9, 9)
    x[1, 5, 2, 3] = torch.nan
    as_the_host(norm(host), lambda module: two_steps(module, x), calls=2)


def test_gradients_of_any_layout_and_in_batches():
    x = torch.randn(2, 12, 9, 9, requires_grad=True)
    seeds = torch.randn(3, *x.shape)

    def gradients(module):
        y, last = run(module, x), seeds[0].contiguous(memory_format=torch.channels_last)
        return [
            torch.autograd.grad(y, x, last, retain_graph=True),
            torch.autograd.grad(y.sum(), inner(module).bias, retain_graph=True),
            torch.autograd.grad(y, x, seeds, is_grads_batched=True),
        ]

    as_the_host(norm(), gradients, calls=1, tolerance=1e-6)
