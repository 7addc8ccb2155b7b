"""Checked tensors in, pointers out."""

import functools
import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from ..._jit import runtime
from ..._jit.compiler import Target
from ..._jit.program import Program, Span
from ..._native.suitable import holds_floats
from ..backend import Backend, Finish, Kernels
from ..plan import Plan
from ..problem import Part, Problem, format_of
from . import gradients, packing, rule
from .schedule import Schedule
from .weights import weights_of

NAMES = {"y": "forward", "x": "input_gradient", "rows": "weight_gradient"}
NOTHING = Finish(None, False)
SPARE = Span(5, 0)  # The scratch follows five tensors.


class Cpu(Backend):
    device, autocast_dtype = "cpu", torch.float32

    def kernels(self, problem: Problem) -> Kernels:
        return _CpuKernels(problem)

    def refusal(self, problem: Problem) -> str | None:
        if problem.dtype != torch.float32:
            return f"the kernel computes in torch.float32, and the input is {problem.dtype}"
        return rule.why_unproven(problem.plan.key) or runtime.why_unavailable()

    def why_slower(self, problem: Problem, expands: bool) -> str | None:
        return rule.why_slower(problem, expands)

    def why_dense(self, problem: Problem, expands: bool) -> str | None:
        # A layer that would not gain has no need of a proof, nor of LLVM.
        slower = problem.dtype == torch.float32 and self.why_slower(problem, expands)
        return slower or self.refusal(problem)

    def multiplications(self, plan: Plan) -> int:
        return weights_of(plan).count

    def best_plan(self, plans: Sequence[Plan]) -> Plan:
        return plans[rule.cheapest(*[plan.key for plan in plans]) if len(plans) > 1 else 0]


class _CpuKernels(Kernels):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._weights = weights_of(problem.plan).count
        self._values = rule.values(problem)

    def pack(self, rows: Tensor) -> Tensor:
        self._check("rows", rows, self.shapes["rows"])
        rows, packed = _gapless(rows, torch.contiguous_format), rows.new_empty(self._weights)
        threads = runtime.threads_for(4 * rows.numel())
        runtime.run("pack", _packing(self.problem.plan, runtime.TARGET, threads), rows, packed)
        return packed

    def fill(
        self,
        unknown: Part,
        parts: Mapping[Part, Tensor],
        bias: Tensor | None,
        finish: Finish = NOTHING,
    ) -> None:
        x, y, residual = _gapless(parts["x"]), _gapless(parts["y"]), finish.residual
        if bias is not None:
            bias = _gapless(bias, torch.contiguous_format)
        if residual is not None:
            residual = _gapless(residual, self.format)
        program = _program(
            self.problem,
            unknown,
            (not x.is_contiguous(), not y.is_contiguous()),
            (bias is not None, residual is not None, finish.rectifies),
            runtime.TARGET,
            runtime.threads_for(self._values),
        )
        runtime.run(NAMES[unknown], program, x, y, parts["rows"], bias, residual)

    def derivatives(
        self, unknown: Part, images: Tensor, gradient: Tensor, packed: Tensor
    ) -> tuple[Tensor, Tensor]:
        if self.problem.batch == 0:
            return super().derivatives(unknown, images, gradient, packed)
        images, gradient = _gapless(images), _gapless(gradient)
        x, y = (images, gradient) if unknown == "y" else (gradient, images)
        by_images, by_rows = torch.empty_like(images), packed.new_empty(self.shapes["rows"])
        formats = not x.is_contiguous(), not y.is_contiguous()
        threads = runtime.threads_for(2 * self._values)
        program = _derivatives(self.problem, unknown, formats, runtime.TARGET, threads)
        runtime.run("gradients", program, x, y, packed, by_images, by_rows)
        return by_images, by_rows

    def finished(self, x: Tensor, packed: Tensor, bias: Tensor | None, finish: Finish) -> Tensor:
        shape, residual = self.shapes["y"], finish.residual
        if residual is not None and (residual.shape != shape or not holds_floats(residual)):
            return super().finished(x, packed, bias, finish)
        self._check("x", x, self.shapes["x"])
        if bias is not None:
            self._check("bias", bias, shape[1:2])
        y = torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=self.format)
        self.fill("y", {"x": x, "rows": packed, "y": y}, bias, finish)
        return y


@functools.lru_cache(maxsize=1024)
def _packing(plan: Plan, target: Target, threads: int) -> Program:
    rows, weights = Span(0, math.prod(plan.rows_shape)), Span(1, weights_of(plan).count)
    return Program(target, [packing.step(plan, target, threads, rows, weights, adjoint=False)], 2)


@functools.lru_cache(maxsize=1024)
def _program(
    problem: Problem,
    unknown: Part,
    formats: tuple[bool, bool],
    ending: tuple[bool, bool, bool],
    target: Target,
    threads: int,
) -> Program:
    """It takes x, y, the rows or the packed weights, the bias and the residual."""
    schedule, plan = Schedule(problem, formats, target, threads), problem.plan
    inputs, outputs = problem.numbers()
    x, y, weights = Span(0, inputs), Span(1, outputs), Span(2, weights_of(plan).count)
    if unknown == "y":
        bias, residual = Span(3, plan.groups * plan.out_size), Span(4, outputs)
        has_bias, has_residual, rectifies = ending
        given = bias if has_bias else None, residual if has_residual else None
        steps = schedule.forward(x, y, weights, *given, rectifies)
    elif unknown == "x":
        steps = gradients.of_input(schedule, x, y, weights, SPARE)
    else:
        steps = gradients.of_rows(schedule, x, y, Span(2, math.prod(plan.rows_shape)), SPARE)
    return Program(target, steps, 5)


@functools.lru_cache(maxsize=1024)
def _derivatives(
    problem: Problem, unknown: Part, formats: tuple[bool, bool], target: Target, threads: int
) -> Program:
    """It takes x, y, the packed weights, and the derivatives by the images and by the rows."""
    schedule, plan = Schedule(problem, formats, target, threads), problem.plan
    inputs, outputs = problem.numbers()
    given = Span(0, inputs), Span(1, outputs), Span(2, weights_of(plan).count)
    found = Span(3, inputs if unknown == "y" else outputs), Span(4, math.prod(plan.rows_shape))
    both = gradients.of_both if unknown == "y" else gradients.of_a_transposed_layer
    return Program(target, both(schedule, *given, *found, SPARE), 5)


def _gapless(tensor: Tensor, memory_format: torch.memory_format | None = None) -> Tensor:
    """By default in either format, so that only slices and broadcasts are copied."""
    if memory_format is not None or not tensor.is_contiguous():
        tensor = tensor.contiguous(memory_format=memory_format or format_of(tensor))
    # Sharded training frees a parameter's storage and leaves its shape as it was.
    needed = tensor.itemsize * tensor.storage_offset() + tensor.nbytes
    held = tensor.untyped_storage().nbytes()
    if held < needed:
        raise ValueError(
            f"a {list(tensor.shape)} tensor needs {needed} bytes of storage, but has {held}"
        )
    return tensor
