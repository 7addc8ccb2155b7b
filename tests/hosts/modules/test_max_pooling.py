"""The separable maximum of inference against torch's, and the ties of `GroupPooling`."""

from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ESCNN, HOSTS, run
from torch.testing import assert_close

from filtra_escnn._hosts.modules import pooling


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


def awkward(shape):
    x = torch.randn(2, 4, *shape)
    x[torch.rand_like(x) < 0.3] = -torch.inf
    x[0, 0, 0, 0] = torch.nan
    return x


def same_as_torch(module, x, function):
    with mock.patch.object(pooling, "SMALLEST_SEPARABLE", 0), torch.no_grad():
        try:
            expected = function(x)
        except RuntimeError:
            with pytest.raises(RuntimeError, match="pad should be|too small"):
                run(module, x)
            return
        y = run(module, x)
    assert_close(y, expected, rtol=0, atol=0, equal_nan=True)
    assert y.is_contiguous() and y.untyped_storage().data_ptr() != x.data_ptr()


@settings(max_examples=300)
@given(pairs(1, 9), pairs(1, 4), pairs(1, 3), pairs(0, 2), pairs(1, 2), st.booleans())
def test_any_window(shape, size, stride, padding, dilation, ceil_mode):
    padding = tuple(min(p, k // 2) for p, k in zip(padding, size, strict=True))
    window = size, stride, padding, dilation, ceil_mode
    module = ESCNN.nn.PointwiseMaxPool(ESCNN.regular(ESCNN.space("C4"), 1), *window)
    same_as_torch(module, awkward(shape), lambda x: F.max_pool2d(x, *window))


@given(pairs(1, 8), pairs(1, 4), st.sampled_from(list(HOSTS.values())))
def test_any_adaptive_window(shape, size, host):
    module = host.nn.PointwiseAdaptiveMaxPool(host.regular(host.space("C4"), 1), size)
    same_as_torch(module, awkward(shape), lambda x: F.adaptive_max_pool2d(x, size))


def test_a_large_image_needs_no_indices(host):
    module = host.nn.PointwiseMaxPool(host.regular(host.space("C4"), 1), 2)
    x = torch.randn(1, 4, 100, 100)
    with mock.patch.object(F, "max_pool2d", wraps=F.max_pool2d) as torchs, torch.no_grad():
        y = run(module, x)
    assert [call.args[0].numel() for call in torchs.call_args_list] == [0]
    assert torch.equal(y, F.max_pool2d(x, 2))


def test_a_tie_in_a_field_gives_its_tangent_from_the_first_channel(host):
    module = host.nn.GroupPooling(host.regular(host.space("C4"), 1))
    x, tangent = torch.zeros(1, 4, 1, 1), torch.arange(1.0, 5).view(1, 4, 1, 1)
    assert torch.func.jvp(lambda x: run(module, x), (x,), (tangent,))[1] == 1
