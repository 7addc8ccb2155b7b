"""The back end for CUDA. Triton is imported by the first call."""

import importlib.util
import math
import re
from pathlib import Path

import torch
from torch import Tensor

from .backend import Backend
from .plan import FourierPlan, Pair, Plan
from .problem import Problem
from .rule import Call

OLDEST_TRITON = 3, 6


def _triton_version() -> tuple[int, ...]:
    """From its source: the import is slow, and its distributions go by several names."""
    spec = importlib.util.find_spec("triton")
    source = Path(spec.origin).read_text(encoding="utf-8") if spec and spec.origin else ""
    version = re.search(r"__version__ = .(\d+)\.(\d+)", source)
    return tuple(map(int, version.groups())) if version else ()


# Settled on import, so that torch.compile sees constants.
TRITON_VERSION = _triton_version()
HAS_TRITON = bool(TRITON_VERSION)


def precision_of(dtype: torch.dtype) -> str:
    """How `tl.dot` multiplies. Three TF32 products are about as exact as one in float32."""
    if dtype != torch.float32:
        return "ieee"
    # Where torch has `cudnn.conv`, `allow_tf32` sets it too, and cannot be read after its use.
    conv = getattr(torch.backends.cudnn, "conv", None)
    allowed = conv.fp32_precision == "tf32" if conv else torch.backends.cudnn.allow_tf32
    return "tf32" if allowed else "tf32x3"


class Cuda(Backend):
    def uncovered(self, plan: Plan, stride: Pair) -> str | None:
        if not isinstance(plan, FourierPlan):
            return (
                "the GPU kernel covers regular fields of C_N or D_N with N a multiple of 4, and no "
                "groups, dilation or transposed layers"
            )
        if plan.kernel_size > 7:
            return f"the GPU kernel covers sizes up to 7, not {plan.kernel_size}"
        return None if max(stride) <= 2 else f"the GPU kernel covers strides 1 and 2, not {stride}"

    def multiplications(self, plan: Plan) -> int:
        return math.prod(plan.rows_shape) * 3 // 2  # 6 of each 16 under C4, and 12 of 64 under D4.

    def obstacle(self, x: Tensor) -> str | None:
        if not HAS_TRITON:
            return "the GPU kernel needs Triton, which is not installed; pip install triton"
        if TRITON_VERSION < OLDEST_TRITON:
            return (
                "the GPU kernel needs Triton {}.{} or later, which torch 2.11 or later brings, "
                "and this is Triton {}.{}".format(*OLDEST_TRITON, *TRITON_VERSION)
            )
        if x.dtype not in (torch.float32, torch.float16, torch.bfloat16):
            return f"the GPU kernel takes float32, float16 and bfloat16, and the input is {x.dtype}"
        if torch.version.hip is not None:
            return "the GPU kernel is written for NVIDIA cards, and torch is built for ROCm"
        has_card = x.is_cuda and torch.cuda.is_available()  # A fake tensor may have none.
        if has_card and torch.cuda.get_device_properties(x.device).major < 8:
            return "the GPU kernel needs compute capability 8.0 or later"
        return None

    def why_slower(self, call: Call) -> str | None:
        """Return None here for the cards and shapes at which benchmarks/gpu.py shows a win."""
        return "the Triton kernel has not been measured to win on a GPU"

    def run(self, problem: Problem) -> None:
        from .gpu import launch

        with torch.cuda.device_of(problem.x):  # Triton launches on the current device.
            launch.run(problem, precision_of(problem.x.dtype))
