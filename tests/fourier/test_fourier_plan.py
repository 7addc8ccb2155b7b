"""The plan."""

import copy
import pickle

import numpy as np
import pytest
import torch
from fourier_reference import Case

from filtra_escnn._fourier.keys import plan_from_key


@pytest.mark.parametrize(
    "duplicate",
    [copy.deepcopy, lambda p: pickle.loads(pickle.dumps(p)), lambda p: plan_from_key(p.key)],
)
def test_a_plan_survives_copying(duplicate):
    def facts(plan):
        sides = [fields.channels for fields in plan.sources + plan.targets]
        return plan.key, plan.group.name, sides, plan.rows_shape

    plan = Case(order=8).plan
    np.testing.assert_equal(facts(duplicate(plan)), facts(plan))


def test_the_default_device_does_not_matter():
    case = Case()
    with torch.device("meta"):
        case.plan = plan_from_key.__wrapped__(case.plan.key)
        y = case.fourier(*case.operands)
    assert torch.equal(y, case.fourier(*case.operands))


@pytest.mark.parametrize(
    "key, message",
    [
        ("3;3;0,1,2;0,1,2", "'3'"),
        ("4;3;0,1,2,3;0.0,1,2,3", "0.0"),
        ("4;3;;0,1,2,3", "invalid literal"),
        ("4;3;1,2,3,4;0,1,2,3", "sources must list each channel from 0 to 3 once, but lacks 0"),
        ("4;3;0,1,2,3;0,0,1,1", "targets .* lacks 2"),
        ("8;3;0,1,2,3;0,1,2,3,4,5,6,7", "size 4"),
        ("4;0;0,1,2,3;0,1,2,3", "kernel_size=0 is too small"),
        ("4;(3, 3);0,1,2,3;0,1,2,3", "invalid literal"),
    ],
)
def test_bad_plans_are_refused(key, message):
    with pytest.raises(ValueError, match=rf"must be the key of a plan, got .* \(.*{message}"):
        plan_from_key(key)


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
    with pytest.raises(ValueError, match="format is 4; upgrade"):
        plan_from_key(key.replace('"format":2', '"format":4'))
