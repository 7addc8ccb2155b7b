"""The fixed rule that says where the CPU kernel beats a dense convolution."""

from torch import Tensor

from . import native
from .plan import FourierPlan
from .shapes import Pair


def why_slower(x: Tensor, plan: FourierPlan, stride: Pair, padding: Pair) -> str | None:
    """Why a dense convolution is the better choice for this input, or None if it is not."""
    if native.INSTRUCTION_SET == "portable":
        return "the portable build of the kernel has not been measured to win"
    if min(plan.in_orbits, plan.out_orbits) < 4:
        return "too few channels"
    return None
