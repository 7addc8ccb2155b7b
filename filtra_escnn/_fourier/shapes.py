"""Checks the operators' arguments and allocates their results, for every device and for tracing."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .plan import FourierPlan, plan_from_key

MAX_KERNEL_SIZE = 7
STRIDES = (1, 2)
Pair = Sequence[int]


def is_channels_last(x: Tensor) -> bool:
    """Whether Conv2d would answer this input, which may be a slice, in channels_last."""
    return 0 < x.stride(1) < x.stride(3) <= x.stride(2) <= x.stride(0)


def new_output(
    x: Tensor, rows: Tensor, bias: Tensor | None, key: str, stride: Pair, padding: Pair
) -> Tensor:
    plan = plan_from_key(key)
    shape = _output_shape(plan, x.shape, stride, padding)
    _check_tensor("rows", rows, plan.rows_shape, like=x)
    if bias is not None:
        _check_tensor("bias", bias, shape[1:2], like=x)
    return _new_images(x, shape, is_channels_last(x))


def new_input_gradient(
    grad: Tensor,
    rows: Tensor,
    size: Pair,
    channels_last: bool,
    key: str,
    stride: Pair,
    padding: Pair,
) -> Tensor:
    plan = plan_from_key(key)
    shape = (*grad.shape[:1], plan.order * plan.in_orbits, *size)
    _check_tensor("grad", grad, _output_shape(plan, shape, stride, padding), like=grad)
    _check_tensor("rows", rows, plan.rows_shape, like=grad)
    return _new_images(grad, shape, channels_last)


def new_weight_gradient(x: Tensor, grad: Tensor, key: str, stride: Pair, padding: Pair) -> Tensor:
    plan = plan_from_key(key)
    _check_tensor("grad", grad, _output_shape(plan, x.shape, stride, padding), like=x)
    return x.new_empty(plan.rows_shape)


def _output_shape(
    plan: FourierPlan, shape: Sequence[int], stride: Pair, padding: Pair
) -> tuple[int, ...]:
    channels = plan.order * plan.in_orbits
    if plan.kernel_size > MAX_KERNEL_SIZE:
        raise ValueError(f"kernel_size must be at most {MAX_KERNEL_SIZE}, got {plan.kernel_size}")
    if len(stride) != 2 or any(step not in STRIDES for step in stride):
        raise ValueError(f"stride must be a pair of 1s and 2s, got {tuple(stride)}")
    if len(padding) != 2 or not all(0 <= margin < 2**31 for margin in padding):
        raise ValueError(f"padding must be a pair from 0 to 2**31 - 1, got {tuple(padding)}")
    if len(shape) != 4 or shape[1] != channels or shape[2] < 1 or shape[3] < 1:
        raise ValueError(
            f"x must have shape [batch, {channels}, height >= 1, width >= 1], got {list(shape)}"
        )
    height, width = plan.output_size(shape[2:], stride, padding)
    if height < 1 or width < 1:
        raise ValueError(
            f"x of size {list(shape[2:])} with padding {tuple(padding)} must be at least as large "
            f"as the {plan.kernel_size}×{plan.kernel_size} kernel"
        )
    return shape[0], plan.order * plan.out_orbits, height, width


def _check_tensor(name: str, tensor: Tensor, shape: Sequence[int], like: Tensor) -> None:
    if tensor.shape != tuple(shape):
        raise ValueError(f"{name} must have shape {list(shape)}, got {list(tensor.shape)}")
    if tensor.dtype != like.dtype or tensor.device != like.device:
        raise ValueError(
            f"{name} must be {like.dtype} on {like.device} like the images, "
            f"got {tensor.dtype} on {tensor.device}"
        )


def _new_images(like: Tensor, shape: Sequence[int], channels_last: bool) -> Tensor:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=layout)
