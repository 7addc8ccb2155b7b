"""A convolution, y = conv(x, rows), with all that is known of it but its tensors' values."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from .._math.grid import MAX_KERNEL_SIZE
from .plan import Plan, Sides

CHANNELS_LAST = {2: torch.channels_last, 3: torch.channels_last_3d}
# <y, conv(x, rows)> is linear in all three. Its derivative by any one of them is a kernel, which
# takes the other two: the convolution itself, the input's gradient and the weights' gradient.
Part = Literal["x", "rows", "y"]
OPERANDS: dict[Part, tuple[Part, Part]] = {
    "y": ("x", "rows"),
    "x": ("y", "rows"),
    "rows": ("x", "y"),
}


class Problem(NamedTuple):
    """A transposed layer has that of the convolution which it transposes, and solves for x."""

    plan: Plan
    stride: Sides
    padding: Sides
    batch: int
    in_size: Sides
    out_size: Sides
    channels_last: bool  # The format of the results.
    dtype: torch.dtype
    device: torch.device
    transposed: bool = False

    def shapes(self) -> dict[Part, tuple[int, ...]]:
        plan = self.plan
        return {
            "x": (self.batch, plan.groups * plan.in_size, *self.in_size),
            "y": (self.batch, plan.groups * plan.out_size, *self.out_size),
            "rows": plan.rows_shape,
        }

    def numbers(self) -> tuple[int, int]:
        """Of x and of y."""
        plan, images = self.plan, self.batch * self.plan.groups
        return (
            images * plan.in_size * product(self.in_size),
            images * plan.out_size * product(self.out_size),
        )

    def require_fit(self) -> None:
        if any(side < 1 for side in (*self.in_size, *self.out_size)):
            kernel = "×".join([str(self.plan.span)] * len(self.stride))
            raise ValueError(
                f"x of size {list(self.in_size)} must not be empty, and with padding "
                f"{self.padding} must be at least as large as the {kernel} kernel"
            )


def product(sides: Sequence[int]) -> int:
    """Older versions of torch.compile cannot follow `math.prod` over symbolic sizes."""
    total = 1
    for side in sides:
        total *= side
    return total


def require_window(plan: Plan, stride: Sides, padding: Sides) -> None:
    if plan.kernel_size > MAX_KERNEL_SIZE:
        raise ValueError(f"the kernel covers sizes up to {MAX_KERNEL_SIZE}, not {plan.kernel_size}")
    axes = len(plan.rows_shape) - 2
    for name, sides, least in ("stride", stride, 1), ("padding", padding, 0):
        if len(sides) != axes or not all(least <= side < 2**31 for side in sides):
            raise ValueError(
                f"{name} must be {axes} numbers from {least} to 2**31 - 1, got {sides}"
            )


def is_channels_last(x: Tensor) -> bool:
    """Whether torch's convolution would answer this input, which may be a slice, in that format."""
    image, channel, *sides = x.stride()
    outer = image, *sides
    nested = [outer[i] >= side for i, side in enumerate(sides)]
    return len(sides) > 0 and all([channel > 0, channel < sides[-1], *nested])


def format_of(x: Tensor) -> torch.memory_format:
    return CHANNELS_LAST[x.dim() - 2] if is_channels_last(x) else torch.contiguous_format
