"""What a kind of device has to supply to run the Fourier convolution."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .plan import Plan
from .problem import CHANNELS_LAST, OPERANDS, Part, Problem, require_window


class Finish(NamedTuple):
    """What follows a convolution in an exported model: perhaps a sum, and then perhaps a ReLU."""

    residual: Tensor | None
    rectifies: bool

    def apply(self, y: Tensor) -> Tensor:
        y = y if self.residual is None else y + self.residual
        return y.relu_() if self.rectifies else y


class Kernels:
    """The three kernels of one problem. This class checks and allocates, which serves a tracer."""

    def __init__(self, problem: Problem) -> None:
        require_window(problem.plan, problem.stride, problem.padding)
        problem.require_fit()
        self.problem, self.shapes = problem, problem.shapes()
        self.format = torch.contiguous_format
        if problem.channels_last:
            self.format = CHANNELS_LAST[len(problem.stride)]

    def pack(self, rows: Tensor) -> Tensor:
        """The rows as `fill` reads them. They serve every problem of one plan and dtype."""
        self._check("rows", rows, self.shapes["rows"])
        return rows

    def fill(self, unknown: Part, parts: Mapping[Part, Tensor], bias: Tensor | None) -> None:
        """Write one part from the other two. Known rows are packed, and the batch is not empty."""

    def solve(
        self,
        unknown: Part,
        first: Tensor,
        second: Tensor,
        bias: Tensor | None = None,
        packed: Tensor | None = None,
    ) -> Tensor:
        """The operands are in the order of `OPERANDS`. `packed` saves packing the rows again."""
        images, other = OPERANDS[unknown]
        shapes, layout = self.shapes, self.format
        self._check(images, first, shapes[images])
        if bias is not None:
            self._check("bias", bias, shapes["y"][1:2])
        if unknown == "rows":
            self._check(other, second, shapes[other])
            layout = torch.contiguous_format
        else:
            second = self.pack(second) if packed is None else packed
        result = torch.empty(
            shapes[unknown], dtype=first.dtype, device=first.device, memory_format=layout
        )
        if self.problem.batch == 0:
            return result.zero_()
        self.fill(unknown, {images: first, other: second, unknown: result}, bias)
        return result

    def derivatives(
        self, unknown: Part, images: Tensor, gradient: Tensor, packed: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Of `solve`, by the images and by the rows. A back end may share work between them."""
        pair = (images, gradient) if unknown == "y" else (gradient, images)
        by_images = self.solve(OPERANDS[unknown][0], gradient, packed, None, packed)
        return by_images, self.solve("rows", *pair)

    def finished(self, x: Tensor, packed: Tensor, bias: Tensor | None, finish: Finish) -> Tensor:
        """The convolution and what follows it, which a back end may fuse."""
        return finish.apply(self.solve("y", x, packed, bias, packed))

    def _check(self, name: str, tensor: Tensor, shape: tuple[int, ...]) -> None:
        if tensor.shape != shape:
            raise ValueError(f"{name} must have shape {list(shape)}, got {list(tensor.shape)}")
        dtype, device = self.problem.dtype, self.problem.device
        if tensor.dtype != dtype or tensor.device != device:
            raise ValueError(
                f"{name} must be {dtype} on {device} like the images, "
                f"got {tensor.dtype} on {tensor.device}"
            )


class Backend(ABC):
    device: str  # Its type, as torch spells it.
    autocast_dtype: torch.dtype | None = None  # What it then computes in, if not in autocast's.

    @abstractmethod
    def kernels(self, problem: Problem) -> Kernels: ...

    @abstractmethod
    def refusal(self, problem: Problem) -> str | None:
        """Why it cannot solve this problem, or None if it can."""

    @abstractmethod
    def why_slower(self, problem: Problem, expands: bool) -> str | None:
        """Why dense would be faster, or None. `expands` says that each call makes the filter."""

    @abstractmethod
    def multiplications(self, plan: Plan) -> int:
        """For each pixel of the output."""

    def best_plan(self, plans: Sequence[Plan]) -> Plan:
        """One of a layer's plans. The first is that of the smallest group."""
        return plans[0]

    def why_dense(self, problem: Problem, expands: bool) -> str | None:
        """The answer for algorithm="auto"."""
        return self.refusal(problem) or self.why_slower(problem, expands)

    def why_unsafe(self, problem: Problem) -> str | None:
        """Why it should run only if it is asked for by name, even where it would win a trial."""
        return None

    def asks_for_trials(self) -> bool:
        """Whether torch's settings turn algorithm="auto" into "fastest"."""
        return False

    def is_deterministic(self) -> bool:
        """Whether torch's settings forbid a choice that may differ between runs."""
        return torch.are_deterministic_algorithms_enabled()

    def is_capturing(self) -> bool:
        """Whether the device records its work, and does none."""
        return False

    def settings(self) -> Hashable:
        """Those of torch's that its answers depend on."""
        autocast = torch.is_autocast_enabled(self.device) and torch.get_autocast_dtype(self.device)
        return autocast, torch.are_deterministic_algorithms_enabled()
