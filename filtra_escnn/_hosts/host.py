"""What the rest of the package needs to know about a host: escnn or e2cnn."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from types import ModuleType
from typing import NamedTuple, cast

import numpy as np
import torch

from .._math.planar import CONTINUOUS, PlanarGroup, planar_group
from .protocols import FieldType, HostLayer, Representation, Space

OTHER_LAYERS = "R3Conv", "R3ConvTransposed", "R2PointConv", "R3PointConv", "R2Diffop"
Generator = tuple[object, np.ndarray]  # A group element, and its action on the plane.
SAMPLED_ANGLES = np.arange(8) * np.pi / 4  # Where a model over SO(2) or O(2) is measured.


class Host(ABC):
    nn: ModuleType
    layer_attributes: dict[str, object] = {}  # What its convolutions have besides their geometry.

    @abstractmethod
    def space(self, rotations: int, mirror: bool) -> Space:
        """C_N or D_N, mirrored in the x axis: only then is the frequency-1 irrep (x, y)."""

    @abstractmethod
    def is_planar(self, space: Space) -> bool:
        """Whether it is the plane, or a point with one of the plane's groups."""

    @abstractmethod
    def generators(self, space: Space) -> list[Generator]:
        """The smallest rotation and the mirror, where the group has them."""

    @abstractmethod
    def elements(
        self, space: Space, known: Collection[Space], parts: Collection[torch.nn.Module]
    ) -> list[Generator]:
        """All of a finite group's, or a sample. A model's gspaces and modules place a point."""

    def element_at(self, space: Space, matrix: np.ndarray) -> object | None:
        """An element outside that sample, where the host can find it."""
        return None

    @abstractmethod
    def irrep_id(self, irrep: Representation) -> tuple[int, ...]:
        """The arguments of `group.irrep`. The last is the frequency."""

    @abstractmethod
    def highest_frequency(self, field: Representation) -> int: ...

    @abstractmethod
    def pair_name(self, pair: tuple[str, str]) -> str:
        """How a stock expansion's attributes spell a pair of field names."""

    @abstractmethod
    def rebuild_space(self, space: Space) -> tuple[object, ...]:
        """A planar gspace, as `__reduce__` gives it."""

    @property
    def package(self) -> str:
        return self.nn.__name__.removesuffix(".nn")

    @property
    def convolutions(self) -> tuple[type[HostLayer], type[HostLayer]]:
        return self.nn.R2Conv, self.nn.R2ConvTransposed

    @property
    def layers(self) -> tuple[type[HostLayer], ...]:
        """The classes that take `basis=`."""
        return self.convolutions

    def is_continuous(self, field_type: FieldType) -> bool:
        return field_type.fibergroup.order() < 0

    def planar_group(self, space: Space) -> PlanarGroup:
        mirrors = [matrix for _, matrix in self.generators(space) if np.linalg.det(matrix) < 0]
        order = space.fibergroup.order()
        rotations = CONTINUOUS if order < 0 else order // (1 + len(mirrors))
        if not mirrors:
            return planar_group(rotations, None)
        axis = np.arctan2(mirrors[0][1, 0], mirrors[0][0, 0]) / 2 % np.pi
        return planar_group(rotations, round(float(axis), 13))

    def fields(self, field_type: FieldType) -> list[np.ndarray]:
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


class Patch(NamedTuple):
    """One row of the table in patches.py."""

    owners: tuple[str, ...]  # Paths below the host's package. A host that lacks one is spared.
    attribute: str
    replacement: Callable[[Host, Callable], object]  # From the host and its own attribute.
    why: str


registered: list[Host] = []


def host_of(thing: object) -> Host | None:
    """The host that a module, a field type or a geometric tensor belongs to."""
    for host in registered:
        if isinstance(
            thing, host.nn.EquivariantModule | host.nn.FieldType | host.nn.GeometricTensor
        ):
            return host
    return None


def layers(model: torch.nn.Module) -> Iterator[tuple[str, HostLayer, Host]]:
    """Each layer in a model that takes `basis=`, once, with its name and its host."""
    for name, module in model.named_modules():
        host = host_of(module)
        if host is not None and isinstance(module, host.layers):
            yield name, cast(HostLayer, module), host


def is_other_layer(module: torch.nn.Module) -> bool:
    """Whether it is a host's steerable layer that takes no `basis=`."""
    host = host_of(module)
    return host is not None and any(
        isinstance(module, getattr(host.nn, name, ())) for name in OTHER_LAYERS
    )


def convolutions(model: torch.nn.Module) -> Iterator[tuple[str, HostLayer, Host]]:
    """Each `R2Conv` and `R2ConvTransposed` among those."""
    return (entry for entry in layers(model) if isinstance(entry[1], entry[2].convolutions))
