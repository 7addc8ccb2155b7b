"""The Fourier convolution, and the reasons for which it cannot run."""

import torch
from torch import Tensor

from .._torch import active_transforms, transforms_are_active
from . import cuda, native, ops
from .plan import FourierPlan
from .shapes import MAX_KERNEL_SIZE, STRIDES, Pair


def fourier_conv2d(
    x: Tensor, rows: Tensor, bias: Tensor | None, plan: FourierPlan, stride: Pair, padding: Pair
) -> Tensor:
    """`conv2d` with the equivariant filter W that `rows` determines, without forming W.

    `rows` is [M_out, C_in, k, k], and W[out[h, a], in[h g, m], h.p] = rows[a, in[g, m], p] for the
    plan's tables `in` and `out`. The result has the memory format of `x`. Ask `obstacle` first.
    """
    if x.is_cuda and torch.is_autocast_enabled("cuda"):
        dtype = torch.get_autocast_dtype("cuda")
        x, rows, bias = x.to(dtype), rows.to(dtype), None if bias is None else bias.to(dtype)
    arguments = (x, rows, bias, plan.key, tuple(stride), tuple(padding))
    if torch.compiler.is_compiling():
        return torch.ops.filtra_escnn.fourier_conv2d.default(*arguments)
    return ops.Convolution.call(*arguments)


def obstacle(x: Tensor, plan: FourierPlan, stride: Pair) -> str | None:
    return geometry_obstacle(plan.kernel_size, stride) or input_obstacle(x)


def geometry_obstacle(kernel_size: int, stride: Pair) -> str | None:
    """Why `fourier_conv2d` can never run a layer of this geometry, or None if it can."""
    if kernel_size > MAX_KERNEL_SIZE:
        return f"the kernel covers sizes up to {MAX_KERNEL_SIZE}, not {kernel_size}"
    if stride[0] not in STRIDES or stride[1] not in STRIDES:
        return f"the kernel covers strides 1 and 2, not ({stride[0]}, {stride[1]})"
    return None


def input_obstacle(x: Tensor) -> str | None:
    """Why `fourier_conv2d` cannot run on this input here and now, or None if it can."""
    if x.device.type not in ("cpu", "cuda"):
        return f"the kernel runs on the CPU and on CUDA, and the input is on {x.device.type}"
    reason = cuda.obstacle(x) if x.is_cuda else _cpu_obstacle(x)
    if reason is not None:
        return reason
    if x.dim() != 4:
        return f"the kernel takes [batch, channels, height, width], not {x.dim()} dimensions"
    if torch.jit.is_tracing() or torch.onnx.is_in_onnx_export():
        return "TorchScript and ONNX graphs cannot hold the kernel"
    return _transform_obstacle() if transforms_are_active() else None


def _cpu_obstacle(x: Tensor) -> str | None:
    if native.INSTRUCTION_SET is None:
        return native.NOT_BUILT
    if x.dtype != torch.float32:
        return f"the kernel computes in torch.float32, and the input is {x.dtype}"
    if torch.is_autocast_enabled("cpu"):
        return "the kernel computes in torch.float32, and autocast is on"
    return None


def _transform_obstacle() -> str | None:
    if torch.compiler.is_compiling():
        return "the kernel does not support torch.func or forward mode inside torch.compile"
    transforms = active_transforms()
    if "Functionalize" in transforms:
        return "the kernel does not support torch.func.functionalize"
    if (
        transforms.count("Jvp") > 1
    ):  # torch does not differentiate a Function's jvp in forward mode.
        return "the kernel does not support forward mode inside forward mode"
    return None
