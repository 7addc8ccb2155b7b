"""How a group's elements act on a batch of fields.

An element is known by its matrix, so that a restricted group shares it with the whole one.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from ..._hosts.host import Host
from ..._hosts.protocols import Representation, Space
from ..._math.grid import maps_grid_to_itself
from ..._math.waves import in_dimensions, transform_image

IDENTITY = np.eye(2)  # In any number of dimensions, as a matrix leaves alone the axes it lacks.


class Symmetries:
    """A gspace's group, or a sample of a continuous one. `known` and `parts` are its model's."""

    def __init__(
        self, host: Host, space: Space, known: Collection[Space], parts: Collection[torch.nn.Module]
    ) -> None:
        self.host, self.space, self.is_finite = host, space, space.fibergroup.order() > 0
        self.elements, matrices = zip(*host.elements(space, known, parts), strict=True)
        self.matrices = np.array(matrices)
        self._fields: dict[tuple[Representation, bytes], np.ndarray] = {}

    def on_grid(self, has_grid: bool = True) -> np.ndarray:
        """The matrices under which a model can be exact. With no grid, a finite group's all are."""
        return self.matrices[maps_grid_to_itself(self.matrices) | (self.is_finite and not has_grid)]

    def element(self, matrix: np.ndarray) -> object | None:
        """The host's element that acts by this matrix, if there is one."""
        if (index := find(self.matrices, matrix)) is not None:
            return self.elements[index]
        return None if self.is_finite else self.host.element_at(self.space, matrix)

    def represent(self, field: Representation, matrix: np.ndarray) -> np.ndarray:
        if (key := (field, matrix.tobytes())) not in self._fields:
            if (element := self.element(matrix)) is None:
                raise ValueError(
                    "out_type's group is not a subgroup of in_type's; check both gspaces"
                )
            self._fields[key] = np.asarray(field(element))
        return self._fields[key]


class Action(NamedTuple):
    """A group's matrices, applied to the channels of a batch. With no fields, it leaves them."""

    group: Symmetries
    fields: Sequence[Representation] = ()

    def on_channels(self, matrix: np.ndarray, batch: np.ndarray) -> np.ndarray:
        if not self.fields:
            return batch
        flat = batch.reshape(*batch.shape[:2], -1)
        turned, start, previous = np.empty(flat.shape, flat.dtype), 0, None
        for field in self.fields:
            if field is not previous:
                mixing = self.group.represent(previous := field, matrix).astype(flat.dtype)
            channels = np.s_[:, start : (start := start + field.size)]
            np.matmul(mixing, flat[channels], out=turned[channels])
        return turned.reshape(batch.shape)

    def on_images(self, matrix: np.ndarray, batch: np.ndarray) -> np.ndarray:
        """Move the pixels as well, for a matrix that maps the grid to itself."""
        return transform_image(self.on_channels(matrix, batch), matrix)

    def includes(self, matrix: np.ndarray) -> bool:
        return self.group.element(matrix) is not None


def find(matrices: np.ndarray, matrix: np.ndarray) -> int | None:
    size = max(matrices.shape[-1], len(matrix))
    gaps = np.abs(in_dimensions(size, matrices) - in_dimensions(size, matrix)).max(axis=(1, 2))
    return int(gaps.argmin()) if gaps.min() < 1e-7 else None


def generators(matrices: Iterable[np.ndarray]) -> list[np.ndarray]:
    """A few of a finite group's matrices. A model that is exact under these is so under all."""

    def key(matrix: np.ndarray) -> bytes:
        return (matrix.round(6) + 0.0).tobytes()

    chosen: list[np.ndarray] = []
    reached: dict[bytes, np.ndarray] = {}
    for matrix in matrices:
        reached = reached or {key(np.eye(len(matrix))): np.eye(len(matrix))}
        if key(matrix) not in reached:
            chosen.append(matrix)
            products = list(reached.values())
            for earlier in products:
                for product in (g @ earlier for g in chosen):
                    if reached.setdefault(key(product), product) is product:
                        products.append(product)
    return chosen
