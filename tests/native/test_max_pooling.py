"""The compiled max-pool against torch's, and the ties of `GroupPooling`."""

from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ESCNN, run
from torch.testing import assert_close

from filtra_escnn._jit import runtime
from filtra_escnn._jit.compiler import runnable_targets
from filtra_escnn._native import suitable


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


def awkward(shape):
    x = torch.randn(2, 4, *shape).round()  # Most windows have ties.
    x[torch.rand_like(x) < 0.3] = -torch.inf
    x[torch.rand_like(x) < 0.02] = torch.nan
    return x


def with_derivatives(function, x):
    """The output in inference and in training, the gradient, and the gradient's own."""
    with torch.no_grad():
        inferred = function(x)
    y = function(x := x.clone().requires_grad_())
    upstream = torch.arange(1.0, y.numel() + 1).view(y.shape).requires_grad_()
    (gradient,) = torch.autograd.grad(y, x, upstream, create_graph=True)
    places = torch.arange(1.0, x.numel() + 1).view(x.shape)
    return inferred, y, gradient, torch.autograd.grad(gradient, upstream, places)[0]


def same_as_torch(module, x, function):
    try:
        expected = with_derivatives(function, x)
    except RuntimeError:
        with mock.patch.object(suitable, "FEWEST_VALUES", 0), pytest.raises(RuntimeError):
            run(module, x)
        return
    for target in runnable_targets():
        with (
            mock.patch.object(suitable, "FEWEST_VALUES", 0),
            mock.patch.object(runtime, "TARGET", target._replace(checked=True)),
        ):
            actual = with_derivatives(lambda x: run(module, x), x)
        assert_close(actual, expected, rtol=0, atol=0, equal_nan=True, check_stride=True)


@settings(max_examples=300)
@given(pairs(1, 40), pairs(1, 4), pairs(1, 5), pairs(0, 2), pairs(1, 3), st.booleans())
def test_any_window(shape, size, stride, padding, dilation, ceil_mode):
    # Dilated and padded, a window can miss a small image, and torch then indexes outside it.
    shape = tuple(max(side, step) for side, step in zip(shape, dilation, strict=True))
    padding = tuple(min(p, k // 2) for p, k in zip(padding, size, strict=True))
    window = size, stride, padding, dilation, ceil_mode
    module = ESCNN.nn.PointwiseMaxPool(ESCNN.regular(ESCNN.space("C4"), 1), *window)
    same_as_torch(module, awkward(shape), lambda x: F.max_pool2d(x, *window))


def triples(least, most):
    return st.tuples(*[st.integers(least, most)] * 3)


@settings(max_examples=100)
@given(triples(4, 12), triples(1, 3), triples(1, 4), triples(0, 1), triples(1, 3), st.booleans())
def test_any_window_of_a_volume(shape, size, stride, padding, dilation, ceil_mode):
    padding = tuple(min(p, k // 2) for p, k in zip(padding, size, strict=True))
    window = size, stride, padding, dilation, ceil_mode
    module = ESCNN.nn.PointwiseMaxPool3D(ESCNN.scalars(ESCNN.gspaces.invOnR3(), 4), *window)
    same_as_torch(module, awkward(shape), lambda x: F.max_pool3d(x, *window))


def test_a_tie_in_a_field_gives_its_tangent_from_the_first_channel(host):
    module = host.nn.GroupPooling(host.regular(host.space("C4"), 1))
    x, tangent = torch.zeros(1, 4, 1, 1), torch.arange(1.0, 5).view(1, 4, 1, 1)
    assert torch.func.jvp(lambda x: run(module, x), (x,), (tangent,))[1] == 1
