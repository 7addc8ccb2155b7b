"""Nothing unchecked reaches the C++, and what cannot run says why."""

import pytest
import torch
from fourier_reference import Case, refusal
from support import ESCNN

from filtra_escnn import which_algorithm

CASE = Case()
GEOMETRY = CASE.plan.key, CASE.stride, CASE.padding
LARGE_KERNEL = Case(kernel_size=34, size=(34, 34)).plan


def without_storage(tensor):
    freed = tensor.clone()
    freed.untyped_storage().resize_(0)
    return freed


BAD_ARGUMENTS = {
    r"x must have shape \[2, 8, 5, 6\], got \[2, 7, 5, 6\]": lambda: {"x": CASE.x[:, 1:]},
    r"x must have a batch, channels and 2 sides": lambda: {"x": CASE.x[0]},
    r"x of size \[0, 6\] must not be empty": lambda: {"x": CASE.x[:, :, :0], "padding": (2, 2)},
    "at least as large as the 3×3 kernel": lambda: {"x": CASE.x[..., :2], "padding": (0, 0)},
    r"rows must have shape \[3, 8, 3, 3\], got \[2, 8": lambda: {"rows": CASE.rows[1:]},
    "rows must be torch.float32 .* got torch.float16": lambda: {"rows": CASE.rows.half()},
    "rows must be .* on cpu .* got .* on meta": lambda: {"rows": CASE.rows.to("meta")},
    r"bias must have shape \[12\], got \[3\]": lambda: {"bias": CASE.bias[:3]},
    "computes in torch.float32": lambda: {
        "x": CASE.x.half(),
        "rows": CASE.rows.half(),
        "bias": None,
    },
    r"stride .* got \(0, 1\)": lambda: {"stride": (0, 1)},
    r"stride .* got \(1,\)": lambda: {"stride": (1,)},
    r"padding .* got \(1, -1\)": lambda: {"padding": (1, -1)},
    "sizes up to 33, not 34": lambda: {"plan": LARGE_KERNEL},
    "864 bytes of storage, but has 0": lambda: {"rows": without_storage(CASE.rows)},
}


@pytest.mark.parametrize("message", BAD_ARGUMENTS)
def test_bad_arguments_are_refused(message):
    names = "x", "rows", "bias", "plan", "stride", "padding"
    arguments = {name: getattr(CASE, name) for name in names} | BAD_ARGUMENTS[message]()
    with pytest.raises(ValueError, match=message):
        torch.ops.filtra_escnn.fourier_conv2d(**arguments | {"plan": arguments["plan"].key})


def test_the_gradient_operators_check_their_arguments_too():
    operators = torch.ops.filtra_escnn
    with pytest.raises(ValueError, match=r"y must have shape \[2, 12, 9, 6\]"):
        operators.fourier_conv2d_input_gradient(CASE.grad, CASE.rows, (9, 6), False, *GEOMETRY)
    with pytest.raises(ValueError, match="rows must have shape"):
        operators.fourier_conv2d_input_gradient(CASE.grad, CASE.x, CASE.size, False, *GEOMETRY)
    with pytest.raises(ValueError, match=r"y must have shape \[2, 12, 5, 6\]"):
        operators.fourier_conv2d_weight_gradient(CASE.x, CASE.grad[:1], *GEOMETRY)


@pytest.mark.parametrize("key", ["", "4;3;0,1,2,3", "4;3;0,1,2,9;0,1,2,3", "0;3;0;0"])
def test_the_operators_check_the_plan(key):
    with pytest.raises(ValueError, match="plan must be the key of a plan"):
        torch.ops.filtra_escnn.fourier_conv2d(*CASE.operands, key, CASE.stride, CASE.padding)


def test_obstacles_are_named():
    x = CASE.x
    assert refusal(x) is None
    assert "meta" in refusal(x.to("meta"))
    assert "float64" in refusal(x.double())
    assert "3 dimensions" in which_algorithm(ESCNN.layer(), x[0]).reason
    with torch.autocast("cpu"):
        assert refusal(x.bfloat16()) is None
    assert "bfloat16" in refusal(x.bfloat16())
