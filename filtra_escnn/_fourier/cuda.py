"""The three operators on CUDA, and what they need. Triton is imported by the first call."""

import importlib.util
from typing import Any

import torch
from torch import Tensor

from . import shapes
from .shapes import Pair

DTYPES = (torch.float32, torch.float16, torch.bfloat16)
# Settled on import, so that torch.compile sees a constant.
HAS_TRITON = importlib.util.find_spec("triton") is not None
NO_TRITON = "the GPU kernel needs Triton, which is not installed; pip install triton"


def obstacle(x: Tensor) -> str | None:
    """Why the kernels cannot run on this tensor's device or in its dtype."""
    if not HAS_TRITON:
        return NO_TRITON
    if x.dtype not in DTYPES:
        return f"the GPU kernel takes float32, float16 and bfloat16, and the input is {x.dtype}"
    if torch.version.hip is not None:
        return "the GPU kernel is written for NVIDIA cards, and torch is built for ROCm"
    # A fake tensor may have no card behind it.
    if torch.cuda.is_available() and torch.cuda.get_device_properties(x.device).major < 8:
        return "the GPU kernel needs compute capability 8.0 or later"
    return None


def forward(
    x: Tensor, rows: Tensor, bias: Tensor | None, key: str, stride: Pair, padding: Pair
) -> Tensor:
    y = shapes.new_output(x, rows, bias, key, stride, padding)
    _run("forward", x, y, rows, bias, key, stride, padding)
    return y


def input_gradient(
    grad: Tensor,
    rows: Tensor,
    size: Pair,
    channels_last: bool,
    key: str,
    stride: Pair,
    padding: Pair,
) -> Tensor:
    x = shapes.new_input_gradient(grad, rows, size, channels_last, key, stride, padding)
    _run("input_gradient", x, grad, rows, key, stride, padding)
    return x


def weight_gradient(x: Tensor, grad: Tensor, key: str, stride: Pair, padding: Pair) -> Tensor:
    rows = shapes.new_weight_gradient(x, grad, key, stride, padding)
    _run("weight_gradient", x, grad, rows, key, stride, padding)
    return rows if x.shape[0] else rows.zero_()


def _run(function: str, x: Tensor, *arguments: Any) -> None:
    if not HAS_TRITON:
        raise RuntimeError(NO_TRITON)
    if x.dtype not in DTYPES:
        raise ValueError(f"the GPU kernel needs float32, float16 or bfloat16, got {x.dtype}")
    if x.shape[0] == 0:
        return
    from .gpu import launch

    with torch.cuda.device_of(x):  # Triton launches on the current device.
        getattr(launch, function)(x, *arguments)
