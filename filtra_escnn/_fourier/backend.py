"""What a device has to supply to run the Fourier convolution."""

from abc import ABC, abstractmethod

from torch import Tensor

from .plan import FourierPlan, Pair
from .problem import Problem


class Backend(ABC):
    # By the group's order: the multiplications for each 4×4 or 8×8 block of the dense filter.
    products: dict[int, int]

    @abstractmethod
    def obstacle(self, x: Tensor) -> str | None:
        """Why the kernels cannot take this tensor, or None if they can."""

    @abstractmethod
    def why_slower(self, x: Tensor, plan: FourierPlan, stride: Pair, padding: Pair) -> str | None:
        """Why a dense convolution is the better choice for this input, or None if it is not."""

    @abstractmethod
    def run(self, problem: Problem) -> None:
        """Fill the result with the kernel that the problem names. The batch is not empty."""

    def flops(self, problem: Problem) -> int:
        """Two for each multiplication. As in torch's count for conv2d, nothing else is counted."""
        batch, _, height, width = problem.y.shape
        order = problem.geometry.plan.order
        return 2 * self.products[order] * (problem.rows.numel() // order) * batch * height * width

    def solve(self, problem: Problem) -> Tensor:
        if reason := self.obstacle(problem.x):
            raise ValueError(reason)
        if problem.x.shape[0] == 0:
            return problem.result.zero_()
        self.run(problem)
        return problem.result
