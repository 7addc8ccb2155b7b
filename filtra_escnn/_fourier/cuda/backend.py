"""Which problems the Triton kernels take. Triton is imported by the first call."""

import functools
import importlib.util
import math
import re
from collections.abc import Hashable, Mapping
from pathlib import Path

import torch
from torch import Tensor

from ..._math.planar import PlanarGroup
from ..._torch import run_while_compiling
from ..backend import Backend, Kernels
from ..keys import plan_from_key
from ..plan import Plan
from ..problem import Part, Problem
from . import rule

OLDEST_TRITON = 3, 6
MEASURED_CAPABILITY = 90


def _triton_version() -> tuple[int, ...]:
    """From its source: the import is slow, and its distributions go by several names."""
    spec = importlib.util.find_spec("triton")
    source = Path(spec.origin).read_text(encoding="utf-8") if spec and spec.origin else ""
    version = re.search(r"__version__ = .(\d+)\.(\d+)", source)
    return tuple(map(int, version.groups())) if version else ()


# Settled on import, so that torch.compile sees constants.
TRITON_VERSION = _triton_version()
HAS_TRITON = bool(TRITON_VERSION)


@run_while_compiling
def _capability(device: torch.device) -> int | None:
    """As in sm_90. A fake tensor may have no card."""
    if device.type != "cuda" or not torch.cuda.is_available():
        return None
    major, minor = torch.cuda.get_device_capability(device)
    return 10 * major + minor


@run_while_compiling
def _why_triton_fails() -> str | None:
    return _start_triton()


@functools.cache
def _start_triton() -> str | None:
    """It needs a C compiler, which a machine that only runs torch may lack."""
    try:
        importlib.import_module("triton.runtime").driver.active.get_current_target()
    except Exception as error:
        return f"Triton cannot start on this machine: {error}"
    return None


@run_while_compiling
def precision_of(dtype: torch.dtype) -> str:
    """How `tl.dot` multiplies. Three TF32 products are about as exact as one in float32."""
    if dtype != torch.float32:
        return "ieee"
    # Where torch has `cudnn.conv`, `allow_tf32` sets it too, and cannot be read after its use.
    conv = getattr(torch.backends.cudnn, "conv", None)
    allowed = conv.fp32_precision == "tf32" if conv else torch.backends.cudnn.allow_tf32
    return "tf32" if allowed else "tf32x3"


@run_while_compiling
def _is_covered(key: str) -> bool:
    plan = plan_from_key(key)
    if not isinstance(plan.group, PlanarGroup) or plan.group.arguments not in ((4, None), (4, 0)):
        return False
    is_regular = len(plan.sources) == 1 and plan.sources[0].kind.is_regular
    is_plain = plan.dilation == plan.groups == 1 and not plan.whole_filter
    return is_regular and is_plain and plan.uses_taps


class Cuda(Backend):
    device = "cuda"

    def kernels(self, problem: Problem) -> Kernels:
        return _CudaKernels(problem)

    def multiplications(self, plan: Plan) -> int:
        return math.prod(plan.rows_shape) * 3 // 2  # 6 of each 16 under C4, and 12 of 64 under D4.

    def refusal(self, problem: Problem) -> str | None:
        plan, stride, dtype = problem.plan, problem.stride, problem.dtype
        if not _is_covered(plan.key):
            return (
                "the GPU kernel covers regular fields of C_N or D_N with N a multiple of 4, and no "
                "groups, dilation or transposed layers"
            )
        if plan.kernel_size > 7:
            return f"the GPU kernel covers sizes up to 7, not {plan.kernel_size}"
        if max(stride) > 2:
            return f"the GPU kernel covers strides 1 and 2, not {stride}"
        if not HAS_TRITON:
            return "the GPU kernel needs Triton, which is not installed; pip install triton"
        if TRITON_VERSION < OLDEST_TRITON:
            return (
                "the GPU kernel needs Triton {}.{} or later, which torch 2.11 or later brings, "
                "and this is Triton {}.{}".format(*OLDEST_TRITON, *TRITON_VERSION)
            )
        if dtype not in (torch.float32, torch.float16, torch.bfloat16):
            return f"the GPU kernel takes float32, float16 and bfloat16, and the input is {dtype}"
        if torch.version.hip is not None:
            return "the GPU kernel is written for NVIDIA cards, and torch is built for ROCm"
        capability = _capability(problem.device)
        if capability is not None and capability < 80:
            return "the GPU kernel needs compute capability 8.0 or later"
        return None

    def why_unsafe(self, problem: Problem) -> str | None:
        if problem.dtype == torch.float16:
            return "in float16, the GPU kernel's gradients would overflow sooner than dense ones"
        if rule.has_too_many_pixels(problem):
            return "the batch has too many pixels for the GPU kernel"
        return None

    def why_slower(self, problem: Problem, expands: bool) -> str | None:
        if _capability(problem.device) != MEASURED_CAPABILITY:
            return "the GPU kernel has been measured to win only on Hopper cards, such as the H100"
        if unsafe := self.why_unsafe(problem):
            return unsafe
        reason = rule.why_slower(problem, precision_of(problem.dtype), torch.is_grad_enabled())
        return reason or _why_triton_fails()

    def asks_for_trials(self) -> bool:
        return torch.backends.cudnn.benchmark

    def is_deterministic(self) -> bool:
        return super().is_deterministic() or torch.backends.cudnn.deterministic

    def is_capturing(self) -> bool:
        return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()

    def settings(self) -> Hashable:
        flags = torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic
        return super().settings(), precision_of(torch.float32), torch.is_grad_enabled(), flags


class _CudaKernels(Kernels):
    def fill(self, unknown: Part, parts: Mapping[Part, Tensor], bias: Tensor | None) -> None:
        from . import launch

        with torch.cuda.device_of(parts["x"]):  # Triton launches on the current device.
            launch.run(self.problem, unknown, parts, bias, precision_of(self.problem.dtype))
