"""How a symmetry of the plane acts on a batch of fields."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..._hosts.geometric import on_the_plane, owner
from ..._hosts.protocols import FieldType, Space
from ..._math.planar import PlanarGroup
from ..._math.waves import transform_image

CONTINUOUS_GROUP_ROTATIONS = 8


class Action(NamedTuple):
    """A group's matrices, applied to the channels of a batch. With no fields, it leaves them."""

    group: PlanarGroup
    fields: Sequence[np.ndarray] = ()

    def on_channels(self, matrix: np.ndarray, batch: np.ndarray) -> np.ndarray:
        g = self.group.find(matrix)
        if g is None:
            raise ValueError("out_type's group is not a subgroup of in_type's; check both gspaces")
        if not self.fields:
            return batch
        flat = batch.reshape(*batch.shape[:2], -1)
        turned, start = np.empty(flat.shape, flat.dtype), 0
        for field in self.fields:
            channels = np.s_[:, start : (start := start + field.shape[1])]
            np.matmul(field[g].astype(flat.dtype), flat[channels], out=turned[channels])
        return turned.reshape(batch.shape)

    def on_images(self, matrix: np.ndarray, batch: np.ndarray) -> np.ndarray:
        """Move the pixels as well, for a matrix that maps the grid to itself."""
        return transform_image(self.on_channels(matrix, batch), matrix)

    def includes(self, matrix: np.ndarray) -> bool:
        return self.group.find(matrix) is not None


def action_of(field_type: FieldType, spaces: Iterable[Space]) -> Action | None:
    """None if the type's group is not one of the plane. See `on_the_plane` for `spaces`."""
    planar = on_the_plane(field_type, spaces)
    if planar is None:
        return None
    host = owner(planar)
    if host.is_continuous(planar):
        steps = CONTINUOUS_GROUP_ROTATIONS
        planar = planar.restrict(steps if planar.fibergroup.abelian else (0.0, steps))
    group = host.planar_group(planar.gspace)
    fields = host.fields(planar)
    distinct = {id(field): field for field in fields}
    matrices = {key: group.represent(field) for key, field in distinct.items()}
    return Action(group, [matrices[id(field)] for field in fields])
