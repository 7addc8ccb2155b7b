"""What the blocks of a filter have in common. A block joins all the fields of two kinds."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import torch

from .._math.fields import Fields
from .._math.kernels import Link
from .._math.transforms import FilterTransforms
from .constants import Constants


class Element(NamedTuple):
    link: Link
    tap: int  # Among the base filter's taps.


class Block(ABC):
    """Its weights are a tensor of `shape`: [output fields, filters, input fields, elements]."""

    constants: Constants

    def __init__(
        self, transforms: FilterTransforms, source: Fields, target: Fields, elements: list[Element]
    ) -> None:
        self.transforms, self.source, self.target = transforms, source, target
        self.elements = elements  # Of one pair of fields, filter by filter.
        self.in_size, self.out_size = source.kind.size, target.kind.size
        self.area = transforms.size**2

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int, int, int]: ...

    @abstractmethod
    def expand(self, weights: torch.Tensor) -> torch.Tensor:
        """The block's part of the filter, [output channels, input channels, k²]."""

    @abstractmethod
    def smooth_start(self, noise: torch.Tensor) -> torch.Tensor:
        """Weights from unit noise. The kernel of each pair of fields has mean square norm 1."""

    def gains(self, gain: float) -> np.ndarray:
        """A gain for each element, but 1 for the identity at the centre, which must stay so."""
        is_identity = [
            link.in_irrep == link.out_irrep and self.transforms.radii[tap] == 0
            for link, tap in self.elements
        ]
        return np.where(np.array(is_identity) & (self.area > 1), 1.0, gain)

    def fit(self, kernel: torch.Tensor) -> torch.Tensor:
        """The weights whose expansion is closest to this float64 kernel, in least squares."""
        out_fields, filters, in_fields, per_filter = self.shape
        products = self.adjoint(kernel).transpose(1, 2).reshape(-1, len(self.elements))
        solution = self.solve(products).reshape(out_fields, in_fields, filters, per_filter)
        return solution.transpose(1, 2)

    def adjoint(self, kernel: torch.Tensor) -> torch.Tensor:
        """The inner product of a kernel with each basis element."""
        _, filters, _, per_filter = self.shape
        shape = len(kernel) // self.out_size, filters, kernel.shape[1] // self.in_size, per_filter
        return torch.func.vjp(self.expand, kernel.new_zeros(shape))[1](kernel)[0]

    def solve(self, products: torch.Tensor) -> torch.Tensor:
        """Divide rows of inner products by the Gram matrix of one pair's elements."""
        _, filters, _, per_filter = self.shape
        units = torch.eye(len(self.elements), dtype=products.dtype, device=products.device)
        gram = torch.cat(
            [
                self.adjoint(self.expand(some.reshape(-1, filters, 1, per_filter))).flatten(1)
                for some in units.split(128)
            ]
        )
        # Directions that float32 weights could not hold are left out.
        return products @ torch.linalg.pinv(gram, rtol=1e-10, hermitian=True)


def table_like(table: np.ndarray, tensor: torch.Tensor) -> torch.Tensor:
    return torch.tensor(table, device=tensor.device, dtype=tensor.dtype)
