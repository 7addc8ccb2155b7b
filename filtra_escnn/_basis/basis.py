"""What a convolution needs from its basis, and FILTRA's answer. The harmonic one is a host's."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor

from .._math.bases import FILTRA_BASES
from .._math.fields import Fields
from .._math.group import Group, Irrep
from .expansion import Expansion


class Layer(torch.nn.Module):
    """The module that holds the parameters. They are read at each call: torch may swap them.

    It is only a type: nothing is built from it.
    """

    weights: Tensor
    bias: Tensor | None
    basisexpansion: torch.nn.Module
    bias_expansion: Tensor

    def expand_parameters(self) -> tuple[Tensor, Tensor | None]:
        raise NotImplementedError


class Expander(ABC):
    """Turns a layer's flat `weights` into a filter, and its `bias` into one value per channel."""

    takes_any_weights = True  # Whether the filter of any weights is equivariant.

    @abstractmethod
    def filter(self, layer: Layer, weights: Tensor) -> Tensor:
        """[out channels, in channels / groups, taps]"""

    @abstractmethod
    def first_rows(self, layer: Layer, weights: Tensor, of_cosets: bool) -> Tensor:
        """Between regular fields, each output field's row for the identity, or for each coset."""

    @abstractmethod
    def bias(self, layer: Layer, bias: Tensor) -> Tensor:
        """[out channels]"""


class Basis(Expander):
    """With what plans and conversions need to know of it."""

    was_empty = False  # Whether its layer had no values yet, on the meta device, when it was made.
    is_smooth = False  # Whether the modes span its filters.
    group: Group | None  # None, with no fields, for a harmonic basis of any other group.
    sources: list[Fields]
    targets: list[Fields]
    group_sizes: tuple[int, int]  # The input and the output channels of one of a layer's groups.

    def is_exact_on_the_grid(self) -> bool:
        return True

    def rotating_filters(self) -> dict[Irrep, np.ndarray]:
        """Filters of each irrep, [filters, irrep size, taps], that span a basis with no modes."""
        return {}

    @abstractmethod
    def bias_matrix(self, layer: Layer) -> Tensor:
        """The map of `bias` as a matrix, [out channels, values]."""

    @abstractmethod
    def fit(self, layer: Layer, kernel: Tensor) -> Tensor:
        """The weights whose response to typical images is closest to this float64 filter's."""


class FiltraBasis(Basis):
    def __init__(self, expansion: Expansion, groups: int) -> None:
        self.group_sizes = expansion.in_size, expansion.out_size // groups
        self.expansion = expansion
        recipe = expansion.recipe
        self.group = recipe.group
        # Every basis turns a filter of one tap exactly.
        self.is_smooth = FILTRA_BASES[recipe.basis].is_smooth or recipe.kernel_size == 1
        self.sources, self.targets = expansion.sources, expansion.targets

    def filter(self, layer: Layer, weights: Tensor) -> Tensor:
        return self.expansion.filter(weights)

    def first_rows(self, layer: Layer, weights: Tensor, of_cosets: bool) -> Tensor:
        return self.expansion.first_rows(weights, of_cosets)

    def bias(self, layer: Layer, bias: Tensor) -> Tensor:
        return self.expansion.bias(bias)

    def bias_matrix(self, layer: Layer) -> Tensor:
        return torch.from_numpy(self.expansion.bias_matrix())

    def fit(self, layer: Layer, kernel: Tensor) -> Tensor:
        return self.expansion.fit(kernel)


def without_autocast(weights: Tensor) -> AbstractContextManager[object]:
    """Expand in the weights' own dtype: autocast then rounds the filter once, not its factors."""
    device = "cpu" if weights.is_cpu or weights.is_meta else weights.device.type
    if torch.is_autocast_enabled(device):
        return torch.autocast(device, enabled=False)
    return nullcontext()
