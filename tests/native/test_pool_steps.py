"""The pools' steps, joined into one program, at sizes that their own routes leave to torch."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from filtra_escnn._jit import runtime
from filtra_escnn._jit.compiler import runnable_targets
from filtra_escnn._jit.program import Program, Span
from filtra_escnn._native.max_pool import PoolWindow, max_pool_steps
from filtra_escnn._native.resample import averaging, interpolating, resample_steps


@pytest.mark.parametrize("target", runnable_targets(), ids=lambda target: target.name)
@pytest.mark.parametrize(
    "shape", [(0, 2, 3, 3), (1, 1, 1, 1), (2, 3, 5, 2), (1, 2, 1, 37)], ids=str
)
def test_three_pools_in_one_program(target, shape, monkeypatch):
    monkeypatch.setattr(runtime, "TARGET", target._replace(checked=True))
    x, window, mean = torch.randn(shape), PoolWindow(3, 2, 1, 1, False), ((2, 2), (1, 1), (1, 0))
    expected = F.avg_pool2d(F.interpolate(F.max_pool2d(x, *window), None, 3, "bilinear"), *mean)
    pooled, enlarged = Span(2, 0), Span(2, 0, start=x.numel())
    shape, first = max_pool_steps(x.shape, window, Span(0, 0), pooled)
    shape, second = resample_steps(shape, interpolating(shape, None, 3, False), pooled, enlarged)
    shape, third = resample_steps(shape, averaging(shape, *mean), enlarged, Span(1, 0))
    Program(runtime.TARGET, first + second + third, 2)(x, y := torch.empty(shape))
    assert_close(y, expected)
