"""Checks the operators' arguments and allocates their results, for every device and for tracing."""

import functools
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from .plan import MAX_KERNEL_SIZE, Pair, Plan, plan_from_key


class Geometry(NamedTuple):
    plan: Plan
    stride: Pair
    padding: Pair

    def output_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        plan, stride, padding = self
        channels = plan.groups * plan.in_size
        if len(shape) != 4 or shape[1] != channels or shape[2] < 1 or shape[3] < 1:
            raise ValueError(
                f"x must have shape [batch, {channels}, height >= 1, width >= 1], got {list(shape)}"
            )
        height, width = plan.output_size((shape[2], shape[3]), stride, padding)
        if height < 1 or width < 1:
            raise ValueError(
                f"x of size {list(shape[2:])} with padding {padding} must be at least as large "
                f"as the {plan.span}×{plan.span} kernel"
            )
        return shape[0], plan.groups * plan.out_size, height, width


class Problem(NamedTuple):
    """y = conv(x, rows) + bias. A kernel fills one of the three tensors from the other two."""

    kernel: Literal["forward", "input_gradient", "weight_gradient"]
    result: Tensor
    x: Tensor
    y: Tensor
    rows: Tensor
    bias: Tensor | None
    geometry: Geometry


def forward(
    x: Tensor, rows: Tensor, bias: Tensor | None, key: str, stride: Pair, padding: Pair
) -> Problem:
    geometry = _geometry(key, tuple(stride), tuple(padding))
    shape = geometry.output_shape(x.shape)
    _check_tensor("rows", rows, geometry.plan.rows_shape, like=x)
    if bias is not None:
        _check_tensor("bias", bias, shape[1:2], like=x)
    y = _new_images(x, shape, is_channels_last(x))
    return Problem("forward", y, x, y, rows, bias, geometry)


def input_gradient(
    grad: Tensor,
    rows: Tensor,
    size: Pair,
    channels_last: bool,
    key: str,
    stride: Pair,
    padding: Pair,
) -> Problem:
    geometry = _geometry(key, tuple(stride), tuple(padding))
    shape = (*grad.shape[:1], geometry.plan.groups * geometry.plan.in_size, *size)
    _check_tensor("grad", grad, geometry.output_shape(shape), like=grad)
    _check_tensor("rows", rows, geometry.plan.rows_shape, like=grad)
    x = _new_images(grad, shape, channels_last)
    return Problem("input_gradient", x, x, grad, rows, None, geometry)


def weight_gradient(x: Tensor, grad: Tensor, key: str, stride: Pair, padding: Pair) -> Problem:
    geometry = _geometry(key, tuple(stride), tuple(padding))
    _check_tensor("grad", grad, geometry.output_shape(x.shape), like=x)
    rows = x.new_empty(geometry.plan.rows_shape)
    return Problem("weight_gradient", rows, x, grad, rows, None, geometry)


def is_channels_last(x: Tensor) -> bool:
    """Whether Conv2d would answer this input, which may be a slice, in channels_last."""
    image, channel, row, column = x.stride()
    return 0 < channel < column <= row <= image


@functools.lru_cache(maxsize=1024)
def _geometry(key: str, stride: Pair, padding: Pair) -> Geometry:
    plan = plan_from_key(key)
    if plan.kernel_size > MAX_KERNEL_SIZE:
        raise ValueError(f"the kernel covers sizes up to {MAX_KERNEL_SIZE}, not {plan.kernel_size}")
    if len(stride) != 2 or not all(0 < step < 2**31 for step in stride):
        raise ValueError(f"stride must be a pair from 1 to 2**31 - 1, got {stride}")
    if len(padding) != 2 or not all(0 <= margin < 2**31 for margin in padding):
        raise ValueError(f"padding must be a pair from 0 to 2**31 - 1, got {padding}")
    return Geometry(plan, stride, padding)


def _check_tensor(name: str, tensor: Tensor, shape: tuple[int, ...], like: Tensor) -> None:
    if tensor.shape != shape:
        raise ValueError(f"{name} must have shape {list(shape)}, got {list(tensor.shape)}")
    if tensor.dtype != like.dtype or tensor.device != like.device:
        raise ValueError(
            f"{name} must be {like.dtype} on {like.device} like the images, "
            f"got {tensor.dtype} on {tensor.device}"
        )


def _new_images(like: Tensor, shape: Sequence[int], channels_last: bool) -> Tensor:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=layout)
