"""What this package uses of the hosts' objects. They ship no types, and either may be absent."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Protocol

import numpy as np
from torch import Tensor

from .._basis.basis import Layer


class HostGroup(Protocol):
    name: str
    identity: object
    representations: dict[str, "Representation"]

    def order(self) -> int: ...

    def testing_elements(self) -> Iterable[object]: ...

    def irrep(self, *irrep_id: int) -> "Representation": ...


class Restrictable(Protocol):
    name: str
    restrict: Callable
    _keep_restriction: Callable[[Hashable], str]  # A patch adds it.


class Representation(Restrictable, Protocol):
    size: int
    group: HostGroup
    irreps: Sequence[object]

    def __call__(self, element: object) -> np.ndarray: ...

    def is_trivial(self) -> bool: ...


class Space(Restrictable, Protocol):
    dimensionality: int
    fibergroup: HostGroup
    trivial_repr: Representation
    regular_repr: Representation

    def irrep(self, *irrep_id: int) -> Representation: ...


class FieldType(Protocol):
    gspace: Space
    fibergroup: HostGroup
    representations: Sequence[Representation]
    size: int
    _hash: int

    def index_select(self, index: list[int]) -> "FieldType": ...

    def __len__(self) -> int: ...

    def restrict(self, subgroup: object) -> "FieldType": ...


class GeometricTensor(Protocol):
    tensor: Tensor
    type: FieldType
    coords: Tensor | None  # escnn's only.


class HostLayer(Layer):
    """A convolution that takes `basis=`, or a `Linear`."""

    in_type: FieldType
    out_type: FieldType
    algorithm: str
    basis: str
    interpolation: str | None
    isotropic: bool
    kernel_size: int
    dilation: int
    stride: int | tuple[int, ...]
    padding: int | tuple[int, ...]
