"""The Fourier convolution, and whether it can and should run on an input."""

import torch
from torch import Tensor

from .._native import native
from .._torch import active_transforms, transforms_are_active
from . import ops, problem
from .plan import Pair, Plan
from .rule import Call


def fourier_conv2d(
    x: Tensor,
    rows: Tensor,
    bias: Tensor | None,
    plan: Plan,
    stride: Pair,
    padding: Pair,
    size: Pair | None = None,
    weights: Tensor | None = None,
) -> Tensor:
    """`conv2d` with the equivariant filter `reference.dense_filter(rows, plan)`, never formed.

    The result has the memory format of `x`. Ask `obstacle` first. Given the result's `size`, it is
    `conv_transpose2d` instead. Inference may pass the `weights` that `pack` made of the rows.
    """
    dtype, device = x.dtype, "cuda" if x.is_cuda else "cpu"
    if torch.is_autocast_enabled(device) and dtype != torch.float64:
        dtype = torch.get_autocast_dtype(device)
        inner = dtype if x.is_cuda else torch.float32
        x, rows, bias = x.to(inner), rows.to(inner), None if bias is None else bias.to(inner)
    operands = [bias] if size is None else [list(size), problem.is_channels_last(x)]
    arguments = x, rows, *operands, plan.key, tuple(stride), tuple(padding)
    if weights is not None and type(x) is Tensor and x.is_cpu and x.shape[0]:
        pose: ops.Pose = problem.forward if size is None else problem.input_gradient
        posed = pose(*arguments)  # This spares the dispatcher too.
        ops.CPU.run(posed, weights)
        y = posed.result
    elif not torch.compiler.is_compiling():
        y = (ops.Convolution if size is None else ops.InputGradient).call(*arguments)
    elif size is None:
        y = torch.ops.filtra_escnn.fourier_conv2d.default(*arguments)
    else:
        y = torch.ops.filtra_escnn.fourier_conv2d_input_gradient.default(*arguments)
    if size is not None and bias is not None:
        y = y + bias[:, None, None] if transforms_are_active() else y.add_(bias[:, None, None])
    return y if y.dtype == dtype else y.to(dtype)


def pack(rows: Tensor, plan: Plan) -> Tensor:
    """The weights that the CPU kernel would make of these rows at each call."""
    return ops.CPU.pack(rows.float(), plan)


def why_slower(x: Tensor, call: Call) -> str | None:
    """Why a dense convolution is the better choice for this input, or None if it is not."""
    return ops.backend_of(x).why_slower(x, call)


def settings(x: Tensor) -> object:
    """Those of torch's that `why_slower` depends on."""
    return ops.backend_of(x).settings(x)


def why_missing(x: Tensor) -> str | None:
    """Why the CPU has no kernel at all. `why_slower` says so too, and may warn."""
    return native.NOT_BUILT if x.is_cpu and native.INSTRUCTION_SET is None else None


def obstacle(x: Tensor, plan: Plan, stride: Pair) -> str | None:
    """Why `fourier_conv2d` cannot run on this input here and now, or None if it can."""
    if not (x.is_cpu or x.is_cuda):
        return f"the kernel runs on the CPU and on CUDA, and the input is on {x.device.type}"
    backend = ops.backend_of(x)
    is_cast = (
        x.is_cpu and torch.is_autocast_enabled("cpu") and x.dtype in (torch.bfloat16, torch.float16)
    )
    if reason := backend.uncovered(plan, stride) or (None if is_cast else backend.obstacle(x)):
        return reason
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
