"""Checked tensors in, pointers out."""

import math
from collections.abc import Mapping, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from ..._native import native
from ..._native.suitable import holds_floats
from ..backend import Backend, Finish, Kernels
from ..plan import Plan
from ..problem import Part, Problem, format_of
from . import rule
from .programs import programs_of
from .tables import tables_of

FUNCTIONS = {"y": "forward", "x": "input_gradient", "rows": "weight_gradient"}
Entry = TypeVar("Entry")


class Cpu(Backend):
    device, autocast_dtype = "cpu", torch.float32

    def kernels(self, problem: Problem) -> Kernels:
        return _CpuKernels(problem)

    def refusal(self, problem: Problem) -> str | None:
        if problem.dtype != torch.float32:
            return f"the kernel computes in torch.float32, and the input is {problem.dtype}"
        return native.NOT_BUILT if native.INSTRUCTION_SET is None else None

    def why_slower(self, problem: Problem, expands: bool) -> str | None:
        return rule.why_slower(problem, expands)

    def why_dense(self, problem: Problem, expands: bool) -> str | None:
        refusal = self.refusal(problem)
        if refusal == native.NOT_BUILT and not self.why_slower(problem, expands):
            native.warn_once_that_it_is_missing()
        return refusal or self.why_slower(problem, expands)

    def multiplications(self, plan: Plan) -> int:
        return programs_of(plan).multiplications

    def best_plan(self, plans: Sequence[Plan]) -> Plan:
        return plans[rule.cheapest(*[plan.key for plan in plans]) if len(plans) > 1 else 0]


class _CpuKernels(Kernels):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        plan, stride = problem.plan, problem.stride
        self._tables = tables_of(plan)
        self._packed_size = native.library().filtra_packed_floats(self._tables.address)
        # A value that is pooled takes as long as 16 multiplications, and a weight as 16 pixels.
        pixels = problem.batch * math.prod(problem.out_size)
        self._values = rule.work_per_pixel(plan) * (pixels + 16) // 16
        axes = [
            native.Axis(plan.kernel_size, plan.dilation, *window)
            for window in zip(stride, problem.padding, strict=True)
        ]
        self._template = call = native.Convolving(self._tables.address, batch=problem.batch)
        call.axes[:] = _as_volume(axes, native.Axis(1, 1, 1, 0))
        x, y = self.shapes["x"], self.shapes["y"]
        for images, shape in (call.input, x), (call.output, y), (call.residual, y):
            _, images.channels, *sides = shape
            images.sides[:] = _as_volume(sides, 1)
            # Where the two formats are the same, take the one that is quicker to read.
            is_last = problem.channels_last and images.channels > 1
            images.channels_last = is_last or math.prod(sides) == 1
        # The kernels write neither pixels that no tap reads, nor rows that the others determine.
        skips_pixels = (
            plan.kernel_size < max(stride, default=1)
            or math.gcd(math.prod(stride), plan.dilation) > 1
        )
        self._needs_zeros = {"y": False, "x": skips_pixels, "rows": plan.whole_filter}

    def pack(self, rows: Tensor) -> Tensor:
        self._check("rows", rows, self.shapes["rows"])
        rows, packed = rows.contiguous(), rows.new_empty(self._packed_size)
        call = native.Convolving.from_buffer_copy(self._template)
        call.filter, call.packed = _address(rows), packed.data_ptr()
        call.threads = torch.get_num_threads()
        native.run("pack", call)
        return packed

    def fill(
        self,
        unknown: Part,
        parts: Mapping[Part, Tensor],
        bias: Tensor | None,
        finish: Finish | None = None,
    ) -> None:
        if self._needs_zeros[unknown]:
            parts[unknown].zero_()
        call, copies = native.Convolving.from_buffer_copy(self._template), []
        for images, tensor in (call.input, parts["x"]), (call.output, parts["y"]):
            if tensor is parts[unknown]:
                images.data = tensor.data_ptr()
            else:
                copies.append(_point(images, tensor))  # They must outlive the call.
        if unknown == "rows":
            call.filter = parts["rows"].data_ptr()
        else:
            call.packed = parts["rows"].data_ptr()
        if bias is not None:
            call.bias = _address(bias := bias.contiguous())
        if finish is not None:
            call.rectifies = finish.rectifies
            if finish.residual is not None:
                copies.append(finish.residual.contiguous(memory_format=self.format))
                call.residual.data = _address(copies[-1])
        call.threads = native.threads_for(self._values)
        native.run(FUNCTIONS[unknown], call)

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


def _as_volume(axes: list[Entry], single: Entry) -> list[Entry]:
    """An image's first axis is always the slices."""
    return [*axes[:1], *[single] * (3 - len(axes)), *axes[1:]]


def _point(struct: native.Images, images: Tensor) -> Tensor:
    """At images without gaps, in one of the two formats. Only slices and broadcasts are copied."""
    if not images.is_contiguous():
        images = images.contiguous(memory_format=format_of(images))
    is_last = not images.is_contiguous() or math.prod(images.shape[2:]) == 1
    struct.data, struct.channels_last = _address(images), is_last
    return images


def _address(tensor: Tensor) -> int:
    # Sharded training frees a parameter's storage and leaves its shape as it was.
    needed = tensor.itemsize * tensor.storage_offset() + tensor.nbytes
    held = tensor.untyped_storage().nbytes()
    if held < needed:
        raise ValueError(
            f"a {list(tensor.shape)} tensor needs {needed} bytes of storage, but has {held}"
        )
    return tensor.data_ptr()
