"""What a device has to supply to run the Fourier convolution."""

from abc import ABC, abstractmethod

from torch import Tensor

from .plan import Pair, Plan
from .problem import Problem
from .rule import Call


class Backend(ABC):
    @abstractmethod
    def obstacle(self, x: Tensor) -> str | None:
        """Why the kernels cannot take this tensor, or None if they can."""

    def uncovered(self, plan: Plan, stride: Pair) -> str | None:
        """Why the kernels can never run this layer, or None if they can."""
        return None

    @abstractmethod
    def multiplications(self, plan: Plan) -> int:
        """For each pixel of the output."""

    @abstractmethod
    def why_slower(self, x: Tensor, call: Call) -> str | None:
        """Why a dense convolution is the better choice for this input, or None if it is not."""

    def settings(self, x: Tensor) -> object:
        """Those of torch's that `why_slower` depends on."""
        return None

    def shared_weights(self, problem: Problem) -> Tensor | None:
        """What `run` would make of the rows, if the input's gradient can use it again."""
        return None

    @abstractmethod
    def run(self, problem: Problem, weights: Tensor | None = None) -> None:
        """Fill the result with the kernel that the problem names. The batch is not empty."""

    def flops(self, problem: Problem) -> int:
        """Two for each multiplication. As in torch's count for conv2d, nothing else is counted."""
        batch, _, height, width = problem.y.shape
        return 2 * self.multiplications(problem.geometry.plan) * batch * height * width

    def solve(self, problem: Problem, weights: Tensor | None = None) -> Tensor:
        plan, stride, _ = problem.geometry
        if reason := self.uncovered(plan, stride) or self.obstacle(problem.x):
            raise ValueError(reason)
        if problem.x.shape[0] == 0:
            return problem.result.zero_()
        self.run(problem, weights)
        return problem.result
