"""The plan."""

import copy
import pickle

import numpy as np
import pytest
import torch
from fourier_reference import Case, needs_kernel

from filtra_escnn._fourier import FourierPlan
from filtra_escnn._fourier.plan import plan_from_key

FOUR = np.arange(4).reshape(4, 1)


@pytest.mark.parametrize(
    "duplicate",
    [copy.deepcopy, lambda p: pickle.loads(pickle.dumps(p)), lambda p: plan_from_key(p.key)],
)
def test_a_plan_survives_copying(duplicate):
    plan = Case(order=8).plan
    for name in "key", "in_channels", "out_channels", "rows_shape":
        np.testing.assert_equal(getattr(duplicate(plan), name), getattr(plan, name))


@needs_kernel
def test_the_default_device_does_not_matter():
    case = Case()
    with torch.device("meta"):
        case.plan = FourierPlan(case.plan.in_channels, case.plan.out_channels, 3)
        y = case.fourier(*case.operands)
    assert torch.equal(y, case.fourier(*case.operands))


@pytest.mark.parametrize(
    "arguments, message",
    [
        ((FOUR[:3], FOUR, 3), r"in_channels must be integers of shape .* \[3, 1\]"),
        ((FOUR, FOUR * 1.0, 3), "out_channels must be integers .* float64"),
        ((FOUR[:, :0], FOUR, 3), "M >= 1"),
        ((FOUR + 1, FOUR, 3), "in_channels must list each channel from 0 to 3 once, but lacks 0"),
        ((FOUR, FOUR // 2, 3), "out_channels .* lacks 2"),
        ((FOUR, np.arange(8)[:, None], 3), "4 rows and out_channels has 8"),
        ((FOUR, FOUR, 0), "kernel_size must be a positive integer, got 0"),
        ((FOUR, FOUR, (3, 3)), "kernel_size must be a positive integer"),
    ],
)
def test_bad_plans_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        FourierPlan(*arguments)


def test_the_schema_and_the_key_that_exported_programs_hold():
    schema = str(torch.ops.filtra_escnn.fourier_conv2d.default._schema)
    assert "(Tensor x, Tensor rows, Tensor? bias, str plan, int[] stride, int[] padding)" in schema
    x, rows = torch.randn(1, 4, 3, 3), torch.randn(1, 4, 3, 3)
    y = torch.ops.filtra_escnn.fourier_conv2d(x, rows, None, "4;3;0,1,2,3;0,1,2,3", [1, 1], [0, 0])
    expected = [(x * rows.roll(turns, 1).rot90(turns, (2, 3))).sum() for turns in range(4)]
    torch.testing.assert_close(y.flatten(), torch.stack(expected))


def test_a_key_in_format_2_and_one_in_a_later_format():
    key = (
        '{"format":2,"group":[2,null],"kernel_size":3,"dilation":2,"groups":1,"sources":[[[[[1.0]]],'
        '[[0]]]],"targets":[[null,[[0,1]]]],"whole_filter":false,"modes":"taps"}'
    )
    x, rows = torch.randn(1, 1, 6, 6), torch.randn(1, 1, 3, 3)
    y = torch.ops.filtra_escnn.fourier_conv2d(x, rows, None, key, [1, 1], [0, 0])
    torch.testing.assert_close(y, torch.conv2d(x, torch.cat([rows, rows.flip(2, 3)]), dilation=2))
    with pytest.raises(ValueError, match="format is 3; upgrade"):
        plan_from_key(key.replace('"format":2', '"format":3'))
