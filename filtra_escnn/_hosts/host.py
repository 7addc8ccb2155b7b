"""What the rest of the package needs to know about a host: escnn or e2cnn."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import wraps
from types import ModuleType
from typing import NamedTuple, TypeGuard

import numpy as np
import torch

from .._math.group import Group
from .._math.planar import CONTINUOUS, MAX_FREQUENCY, MAX_ROTATIONS, planar_group
from .protocols import FieldType, HostLayer, Representation, Space

# The convolutions that take `basis=`, and their dimensions. A host may lack some.
CONVOLUTIONS = {"R2Conv": 2, "R2ConvTransposed": 2, "R3Conv": 3, "R3ConvTransposed": 3}
LAYERS = *CONVOLUTIONS, "Linear"
OTHER_LAYERS = "R3IcoConv", "R3IcoConvTransposed", "R2PointConv", "R3PointConv", "R2Diffop"
Generator = tuple[object, np.ndarray]  # A group element, and its action on the plane.
SAMPLED_ANGLES = np.arange(8) * np.pi / 4  # Where a model over SO(2) or O(2) is measured.


class Host(ABC):
    nn: ModuleType
    dimension_attributes: tuple[str, ...] = ()  # Where its convolutions note their dimensions.

    @abstractmethod
    def space(self, rotations: int, mirror: bool) -> Space:
        """C_N or D_N, mirrored in the x axis: only then is the frequency-1 irrep (x, y)."""

    def is_planar(self, space: Space) -> bool:
        """Whether it is the plane, or a point with one of the plane's groups."""
        return True

    @abstractmethod
    def generators(self, space: Space) -> list[Generator]:
        """The smallest rotation and the mirror, where a planar group has them."""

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
        """A gspace, as `__reduce__` gives it."""

    @property
    def package(self) -> str:
        return self.nn.__name__.removesuffix(".nn")

    def is_continuous(self, field_type: FieldType) -> bool:
        return field_type.fibergroup.order() < 0

    def symmetry(self, space: Space) -> tuple[Group, Sequence[object]]:
        """A gspace's group, and the host's elements that are its generators."""
        elements, axis = [space.fibergroup.identity], None
        for element, matrix in self.generators(space):
            if np.linalg.det(matrix) > 0:
                elements[0] = element
            else:
                elements.append(element)
                axis = round(float(np.arctan2(matrix[1, 0], matrix[0, 0]) / 2 % np.pi), 13)
        order = space.fibergroup.order()
        return planar_group(CONTINUOUS if order < 0 else order // len(elements), axis), elements

    def beyond_limits(self, space: Space, fields: Collection[Representation]) -> str | None:
        """Why `symmetry` or `fields` cannot take these."""
        if space.fibergroup.order() < 0:
            is_fine = max(map(self.highest_frequency, fields)) <= MAX_FREQUENCY
            return None if is_fine else f"FILTRA covers frequencies up to {MAX_FREQUENCY}"
        group, elements = self.symmetry(space)
        if group.order <= MAX_ROTATIONS * len(elements):
            return None
        name = space.fibergroup.name
        return f"the group {name} is too large: C_N and D_N need N of {MAX_ROTATIONS} or less"

    def fields(self, field_type: FieldType) -> list[np.ndarray]:
        """Each field's matrices at the group's generators."""
        elements = self.symmetry(field_type.gspace)[1]
        distinct = {id(field): field for field in field_type.representations}
        matrices = {
            key: np.array([field(element) for element in elements], dtype=np.float64)
            for key, field in distinct.items()
        }
        return [matrices[id(field)] for field in field_type.representations]


Replacement = Callable[[Host, Callable], Callable]  # A method, from the host and its own one.


def replacing(function: Callable[..., object]) -> Replacement:
    """The method will call `function(host, the host's own method, self, ...)`.

    It cannot serve a `GeometricTensor`: on one that a graph makes, torch.compile rejects a host.
    """

    def replacement(host: Host, stock: Callable) -> Callable:
        @wraps(stock)
        def method(*args: object, **keywords: object) -> object:
            return function(host, stock, *args, **keywords)

        return method

    return replacement


class Patch(NamedTuple):
    """One row of the table in patches.py."""

    owners: tuple[str, ...]  # Paths below the host's package. A host that lacks one is spared.
    attribute: str
    replacement: Callable[[Host, Callable], object]  # From the host and its own attribute.
    why: str


registered: list[Host] = []


def host_of(thing: object) -> Host | None:
    """The host that a module, a field type or a geometric tensor belongs to."""
    hosts = [
        host
        for host in registered
        if isinstance(
            thing, host.nn.EquivariantModule | host.nn.FieldType | host.nn.GeometricTensor
        )
    ]
    if len(hosts) > 1:  # Every host takes the modules of `filtra_escnn.nn` for its own.
        return host_of(vars(thing)["in_type"])
    return hosts[0] if hosts else None


def is_hosts(thing: object, *names: str) -> bool:
    """Whether it is of one of these classes in its host's `nn`, or derives from one."""
    host = host_of(thing)
    return host is not None and any(isinstance(thing, getattr(host.nn, n, ())) for n in names)


def is_layer(module: object) -> TypeGuard[HostLayer]:
    return is_hosts(module, *LAYERS)


def is_convolution(module: object) -> TypeGuard[HostLayer]:
    return is_hosts(module, *CONVOLUTIONS)


def layer_name(layer: HostLayer) -> str:
    """Which of the `LAYERS` it is, or derives from."""
    return next(name for name in LAYERS if is_hosts(layer, name))


def layers(model: torch.nn.Module) -> Iterator[tuple[str, HostLayer, Host]]:
    """Each layer in a model that takes `basis=`, once, with its name and its host."""
    for name, module in model.named_modules():
        if (host := host_of(module)) and is_layer(module) and not is_hosts(module, *OTHER_LAYERS):
            yield name, module, host


def convolutions(model: torch.nn.Module) -> Iterator[tuple[str, HostLayer, Host]]:
    """Those of `layers` that are not a `Linear`."""
    return (entry for entry in layers(model) if is_convolution(entry[1]))
