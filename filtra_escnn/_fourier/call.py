"""Whether the Fourier convolution can and should run on an input, and the call that then runs it.

There are two routes to a kernel. Ordinary tensors that nothing watches go straight to it, and all
others through the operators of ops.py.
"""

from collections.abc import Hashable, Sequence
from functools import partial

import torch
from torch import Tensor

from .._torch import active_transforms, is_eager, is_ordinary, transforms_are_active
from . import ops
from .backend import Finish, Kernels
from .backends import BACKENDS, no_backend
from .plan import Plan, Sides
from .problem import Part, Problem, is_channels_last


class Call:
    """The convolution for inputs of one shape, format and dtype. Its result has their format."""

    def __init__(self, problem: Problem, autocast: torch.dtype | None = None) -> None:
        self.problem, self._autocast = problem, autocast
        self._unknown: Part = "x" if problem.transposed else "y"
        self._kernels = BACKENDS[problem.device.type].kernels(problem) if is_eager() else None

    def pack(self, rows: Tensor) -> Tensor | None:
        """What the kernel would make of these rows at each call."""
        if self._kernels is None or not is_ordinary(rows):
            return None
        return self._kernels.pack(rows if self._autocast is None else rows.to(self.problem.dtype))

    def __call__(
        self, x: Tensor, rows: Tensor, bias: Tensor | None, packed: Tensor | None = None
    ) -> Tensor:
        if self._autocast is not None:
            dtype = self.problem.dtype
            x, rows, bias = x.to(dtype), rows.to(dtype), None if bias is None else bias.to(dtype)
        fused = None if self.problem.transposed else bias
        # Rows that could be packed came from ordinary parameters.
        operands = [x] if packed is not None else [x, rows] if fused is None else [x, rows, fused]
        if self._kernels is None or not all(map(is_ordinary, operands)):
            y = ops.solve(self.problem, self._unknown, x, rows, fused)
        elif torch.is_grad_enabled():
            y = EagerFourier.apply(x, rows, fused, self._kernels, self._unknown)
        else:
            y = self._kernels.solve(self._unknown, x, rows, fused, packed)
        if bias is not None and fused is None:
            y = ops.with_bias(y, bias)
        return y if self._autocast is None else y.to(self._autocast)

    def finished(
        self, x: Tensor, rows: Tensor, bias: Tensor | None, packed: Tensor | None, finish: Finish
    ) -> Tensor:
        """For ordinary rows and bias that need no gradient."""
        given = [x] if finish.residual is None else [x, finish.residual]
        is_plain = self._autocast is None and self._unknown == "y" and self.problem.batch > 0
        is_watched = any(t.requires_grad or not is_ordinary(t) for t in given)
        if self._kernels is None or packed is None or is_watched or not is_plain:
            return finish.apply(self(x, rows, bias, packed))
        return self._kernels.finished(x, packed, bias, finish)


class _EagerContext(ops.Context):
    kernels: Kernels


class EagerFourier(torch.autograd.Function):
    """Autograd for the kernels without the dispatcher, which saves 4 to 10%."""

    @staticmethod
    def forward(
        ctx: _EagerContext,
        x: Tensor,
        rows: Tensor,
        bias: Tensor | None,
        kernels: Kernels,
        unknown: Part,
    ) -> Tensor:
        packed = kernels.pack(rows)
        ctx.save_for_backward(x, rows, packed if ctx.needs_input_grad[0] else None)
        ctx.kernels, ctx.unknown = kernels, unknown
        return kernels.solve(unknown, x, rows, bias, packed)

    @staticmethod
    def backward(ctx: _EagerContext, gradient: Tensor) -> tuple[Tensor | None, ...]:
        *saved, packed = ctx.saved_tensors
        kernels = ctx.kernels
        if torch.is_grad_enabled() or not (is_eager() and is_ordinary(gradient)):
            return ops.gradients(partial(ops.solve, kernels.problem), ctx, saved, gradient)
        if not all(ctx.needs_input_grad[:2]):
            return ops.gradients(partial(kernels.solve, packed=packed), ctx, saved, gradient)
        by_x, by_rows = kernels.derivatives(ctx.unknown, saved[0], gradient, packed)
        return ops.gradients(
            lambda part, *_: by_rows if part == "rows" else by_x, ctx, saved, gradient
        )


def choose(
    plans: Sequence[Plan],
    x: Tensor,
    stride: Sides,
    padding: Sides,
    sizes: tuple[Sides, Sides],
    *,
    transposed: bool,
    expands: bool,
    algorithm: str,
) -> Call | str:
    """The call for this input, or why there is none. `sizes` are the input's and the output's."""
    device = x.device.type
    if device not in BACKENDS:
        return no_backend(device)
    if reason := _tracers_refusal():
        return reason
    backend, dtype, autocast = BACKENDS[device], x.dtype, None
    if torch.is_autocast_enabled(device) and dtype.is_floating_point and dtype != torch.float64:
        autocast = torch.get_autocast_dtype(device)
        dtype = backend.autocast_dtype or autocast
    shapes = x.shape[0], *(sizes[::-1] if transposed else sizes), is_channels_last(x)
    problem = Problem(
        backend.best_plan(plans), stride, padding, *shapes, dtype, x.device, transposed
    )
    reason = (
        backend.why_dense(problem, expands) if algorithm == "auto" else backend.refusal(problem)
    )
    if algorithm == "fastest":
        reason = reason or backend.why_unsafe(problem)
    return reason or Call(problem, autocast)


def settings(device: torch.device) -> Hashable:
    """Those of torch's that `choose` depends on."""
    backend = BACKENDS.get(device.type)
    return backend and backend.settings()


def _tracers_refusal() -> str | None:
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
