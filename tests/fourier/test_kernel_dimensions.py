"""The CPU kernel on volumes, and with no base space, against the reference back end."""

import functools

import numpy as np
import pytest
import torch
from fourier_reference import assert_matches, running
from hypothesis import given
from hypothesis import strategies as st
from reference_backend import Reference
from scipy.linalg import block_diag

from filtra_escnn._fourier.backends import BACKENDS
from filtra_escnn._fourier.plan import Plan
from filtra_escnn._fourier.problem import CHANNELS_LAST, Problem
from filtra_escnn._jit import runtime
from filtra_escnn._math.fields import regular_kind, sort_fields
from filtra_escnn._math.group import Group
from filtra_escnn._math.planar import planar_group


@functools.cache
def plan_of(dimensions, size, dilation=1, fields=2):
    """Quarter turns that also turn the depth over, so that every axis moves."""
    planar = planar_group(4, None)
    turns = np.array([block_diag(g, (-1) ** n) for n, g in enumerate(planar.matrices)])
    matrices = turns[:, :dimensions, :dimensions]
    group = Group("", matrices, planar.product, planar.generators, planar.irreps)
    side = sort_fields(group, [regular_kind(group).at(group, group.generators)] * fields)
    return Plan("", group, side, side, size, dilation, 1, False, "taps")


def check(plan, batch, size, stride=(1, 1, 1), padding=(1, 1, 1), channels_last=False, threads=1):
    sizes = batch, size, plan.output_size(size, stride, padding)
    problem = Problem(
        plan, stride, padding, *sizes, channels_last, torch.float32, torch.device("cpu")
    )
    x, y, rows = map(torch.randn, problem.shapes().values())
    if channels_last:
        x, y = (t.contiguous(memory_format=CHANNELS_LAST[3]) for t in (x, y))
    ours = BACKENDS["cpu"].kernels(problem)
    exact = Reference().kernels(problem._replace(dtype=torch.float64))
    wanted = {}
    with running(runtime.TARGET._replace(checked=True), threads):
        for unknown, *known in ("y", x, rows), ("x", y, rows), ("rows", x, y):
            wanted[unknown] = exact.solve(unknown, *(t.double() for t in known))
            assert_matches(ours.solve(unknown, *known), wanted[unknown])
        bias = torch.randn(y.shape[1])
        expected = exact.solve("y", x.double(), rows.double(), bias.double())
        assert_matches(ours.solve("y", x, rows, bias), expected)
        for unknown, other, *images in ("y", "x", x, y), ("x", "y", y, x):
            by_images, by_rows = ours.derivatives(unknown, *images, ours.pack(rows))
            assert_matches(by_images, wanted[other])
            assert_matches(by_rows, wanted["rows"])


@given(st.data())
def test_random_volumes(data):
    def three(*limits):
        return data.draw(st.tuples(*[st.integers(*limits)] * 3))

    plan = plan_of(3, *data.draw(st.sampled_from([(3, 1), (1, 1), (2, 1), (3, 2), (4, 1)])))
    padding = three(0, 3)
    size = tuple(max(1, plan.span - 2 * p) + n for p, n in zip(padding, three(0, 6), strict=True))
    batch, threads, layout = three(1, 3)
    check(plan, batch, size, three(1, 3), padding, layout == 2, threads)


@pytest.mark.parametrize("size", [(23, 9, 10), (4, 41, 45), (3, 2, 430), (2, 900, 1)], ids=str)
@pytest.mark.parametrize("stride, channels_last, threads", [(1, False, 3), (2, True, 1)])
def test_volumes_beyond_one_block(size, stride, channels_last, threads):
    check(plan_of(3, 3, fields=1), 1, size, (stride,) * 3, (1, 1, 1), channels_last, threads)


@pytest.mark.parametrize("batch, threads", [(1, 1), (7, 3), (1700, 2)])
def test_no_base_space(batch, threads):
    check(plan_of(0, 1, fields=9), batch, (), (), (), threads=threads)
