"""escnn's `FourierPointwise` by the compiled kernel, against its own code."""

import pytest
import torch
from fourier_reference import running
from hypothesis import given, settings
from hypothesis import strategies as st
from module_cases import hosts_own_code
from support import ESCNN, run
from torch.testing import assert_close

from filtra_escnn._jit import runtime
from filtra_escnn._jit.compiler import runnable_targets
from filtra_escnn._native import suitable


def pointwise(function="p_elu", frequencies=(2, 2), fields=3, **options):
    space = ESCNN.space("SO2")
    irreps, out_irreps = map(space.fibergroup.bl_irreps, frequencies)
    return ESCNN.nn.FourierPointwise(
        space, fields, irreps, function=function, out_irreps=out_irreps, N=11, **options
    )


def output_and_gradient(module, x):
    y = run(module, x := x.clone().requires_grad_())
    return y, *torch.autograd.grad(y, x, y.detach().cos())


def kernels_that_match(module, x, function=output_and_gradient, tolerance=5e-6):
    names, call = [], runtime.run
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(suitable, "FEWEST_VALUES", 0)
        patch.setattr(runtime, "run", lambda name, *rest: names.append(name) or call(name, *rest))
        actual = function(module, x)
    with hosts_own_code(module):
        assert_close(actual, function(module, x), rtol=tolerance, atol=tolerance, equal_nan=True)
    return len(names)


@settings(max_examples=25)
@given(
    st.sampled_from(["p_relu", "p_elu"]),
    st.tuples(st.integers(0, 3), st.integers(0, 3)),
    st.booleans(),
    st.tuples(st.integers(1, 3), st.integers(1, 3), st.integers(1, 7), st.integers(2, 9)),
    st.sampled_from(runnable_targets()),
    st.integers(1, 3),
)
def test_any_fields_and_pixels(function, frequencies, inplace, shape, target, threads):
    module = pointwise(function, frequencies, shape[1], inplace=inplace)
    x = torch.randn(shape[0], module.in_type.size, *shape[2:])
    x[0, :, 0, 0] = 0  # The gradient at the kink is torch's too.
    with running(target._replace(checked=True), threads):
        assert kernels_that_match(module, x) == 2


def second_derivative(module, x):
    y = run(module, x := x.clone().requires_grad_())
    (first,) = torch.autograd.grad(y.sin().sum(), x, create_graph=True)
    return first, *torch.autograd.grad(first.square().sum(), x)


def several_gradients_at_once(module, x):
    y = run(module, x := x.clone().requires_grad_())
    given = torch.stack([y.detach().cos(), y.detach().sin()])
    return torch.autograd.grad(y, x, given, is_grads_batched=True)


def overwriting_both_ends(module, x):
    copy = (x := x.clone().requires_grad_()) * 2
    copy += run(module, copy).relu_()
    return torch.autograd.grad(copy.square().sum(), x)


def gradient_of_a_sum(module, x):
    return torch.autograd.grad(run(module, x := x.clone().requires_grad_()).sum(), x)


@pytest.mark.parametrize(
    "use", [second_derivative, several_gradients_at_once, overwriting_both_ends, gradient_of_a_sum]
)
def test_what_autograd_allows_of_the_hosts_module(use):
    assert kernels_that_match(pointwise(), torch.randn(2, 15, 4, 5), use, 5e-5)


@pytest.mark.parametrize("function", ["p_relu", "p_elu"])
def test_nan_stays_in_its_pixel(function):
    x = torch.randn(2, 15, 4, 5)
    x[1, 6, 2, 3] = torch.nan
    assert kernels_that_match(pointwise(function), x, run)


def test_what_it_leaves_to_torch():
    x = torch.randn(2, 15, 4, 5)
    assert not kernels_that_match(pointwise("p_tanh"), x)
    assert not kernels_that_match(pointwise().double(), x.double())
    assert not kernels_that_match(pointwise(), x.contiguous(memory_format=torch.channels_last))
    with torch.autocast("cpu"):
        assert not kernels_that_match(pointwise(), x, tolerance=0.05)
    learning = pointwise()
    learning.A.requires_grad_()
    assert not kernels_that_match(learning, x)
