"""The Fourier convolution, and whether it can and should run on an input."""

import torch
from torch import Tensor

from .._torch import active_transforms, transforms_are_active
from . import ops
from .plan import FourierPlan, Pair


def fourier_conv2d(
    x: Tensor, rows: Tensor, bias: Tensor | None, plan: FourierPlan, stride: Pair, padding: Pair
) -> Tensor:
    """`conv2d` with the equivariant filter `reference.dense_filter(rows, plan)`, never formed.

    `rows` is [M_out, C_in, k, k], and the result has the memory format of `x`. Ask
    `geometry_obstacle` and `input_obstacle` first.
    """
    if x.is_cuda and torch.is_autocast_enabled("cuda"):
        dtype = torch.get_autocast_dtype("cuda")
        x, rows, bias = x.to(dtype), rows.to(dtype), None if bias is None else bias.to(dtype)
    arguments = (x, rows, bias, plan.key, tuple(stride), tuple(padding))
    if torch.compiler.is_compiling():
        return torch.ops.filtra_escnn.fourier_conv2d.default(*arguments)
    return ops.Convolution.call(*arguments)


def why_slower(x: Tensor, plan: FourierPlan, stride: Pair, padding: Pair) -> str | None:
    """Why a dense convolution is the better choice for this input, or None if it is not."""
    return ops.backend_of(x).why_slower(x, plan, stride, padding)


def input_obstacle(x: Tensor) -> str | None:
    """Why `fourier_conv2d` cannot run on this input here and now, or None if it can."""
    if not (x.is_cpu or x.is_cuda):
        return f"the kernel runs on the CPU and on CUDA, and the input is on {x.device.type}"
    if reason := ops.backend_of(x).obstacle(x):
        return reason
    if x.is_cpu and torch.is_autocast_enabled("cpu"):
        return "the kernel computes in torch.float32, and autocast is on"
    if x.dim() != 4:
        return f"the kernel takes [batch, channels, height, width], not {x.dim()} dimensions"
    compiling = torch.compiler.is_compiling()
    if torch.jit.is_tracing() or (compiling and torch.onnx.is_in_onnx_export()):
        return "TorchScript and ONNX graphs cannot hold the kernel"
    if not transforms_are_active():
        return None
    if compiling:
        return "the kernel does not support torch.func or forward mode inside torch.compile"
    transforms = active_transforms()
    if "Functionalize" in transforms:
        return "the kernel does not support torch.func.functionalize"
    if transforms.count("Jvp") > 1:  # torch does not differentiate a Function's jvp that way.
        return "the kernel does not support forward mode inside forward mode"
    return None
