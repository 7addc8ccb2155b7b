"""What the rest of the package needs to know about a host."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch

from .._math.group import PlanarGroup


class HarmonicBlock(NamedTuple):
    """A stock layer's basis between the fields of two names."""

    in_name: str
    out_name: str
    weights: slice  # They are laid out as [output fields, input fields, elements].
    elements: torch.Tensor  # [elements, out size, in size, k²]


class Host(ABC):
    nn: ModuleType
    planar_space: type
    layer_attributes: dict[str, Any] = {}

    @abstractmethod
    def space(self, rotations: int, mirror: bool) -> Any:
        """C_N or D_N, mirrored in the x axis: only then is the frequency-1 irrep (x, y)."""

    @abstractmethod
    def generators(self, space: Any) -> list[tuple[Any, np.ndarray]]:
        """The elements that generate a finite group, each with its action on the plane."""

    @abstractmethod
    def block_name(self, pair: tuple[str, str]) -> str:
        """The attribute under which a stock expansion keeps the basis for two field names."""

    @property
    def convolutions(self) -> tuple[Any, Any]:
        return self.nn.R2Conv, self.nn.R2ConvTransposed

    def is_continuous(self, field_type: Any) -> bool:
        return isinstance(field_type, self.nn.FieldType) and field_type.fibergroup.order() < 0

    def planar_group(self, space: Any) -> PlanarGroup:
        mirrors = [matrix for _, matrix in self.generators(space) if np.linalg.det(matrix) < 0]
        if not mirrors:
            return PlanarGroup(space.fibergroup.order())
        axis = np.arctan2(mirrors[0][1, 0], mirrors[0][0, 0]) / 2 % np.pi
        return PlanarGroup(space.fibergroup.order() // 2, round(float(axis), 13))

    def fields(self, field_type: Any) -> list[np.ndarray]:
        """Each field's matrices at the smallest rotation and, if there is one, at the mirror."""
        elements = [field_type.fibergroup.identity]
        for element, matrix in self.generators(field_type.gspace):
            if np.linalg.det(matrix) > 0:
                elements[0] = element
            else:
                elements.append(element)
        distinct = {id(field): field for field in field_type.representations}
        matrices = {
            key: np.array([field(element) for element in elements], dtype=np.float64)
            for key, field in distinct.items()
        }
        return [matrices[id(field)] for field in field_type.representations]

    def harmonic_blocks(self, layer: Any) -> Iterator[HarmonicBlock]:
        expansion = layer.basisexpansion
        for pair in expansion._representations_pairs:
            elements = getattr(expansion, self.block_name(pair)).sampled_basis
            start, stop = expansion._weights_ranges[pair]
            yield HarmonicBlock(pair[0], pair[1], slice(start, stop), elements)


registered: list[Host] = []


def host_of(thing: Any) -> Host | None:
    """The host that a module, a field type or a geometric tensor belongs to."""
    for host in registered:
        if isinstance(
            thing, host.nn.EquivariantModule | host.nn.FieldType | host.nn.GeometricTensor
        ):
            return host
    return None


def convolutions(model: torch.nn.Module) -> Iterator[tuple[str, Any, Host]]:
    """Each `R2Conv` and `R2ConvTransposed` in a model, once, with its name and its host."""
    for name, module in model.named_modules():
        host = host_of(module)
        if host is not None and isinstance(module, host.convolutions):
            yield name, module, host


class Patch(NamedTuple):
    """One row of the table in patches.py."""

    owners: tuple[str, ...]  # Paths below the host's package. A host that lacks one is spared.
    attribute: str
    replacement: Callable[[Host, Callable], object]  # From the host and its own attribute.
    why: str
