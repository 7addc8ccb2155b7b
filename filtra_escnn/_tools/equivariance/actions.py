"""How a symmetry of the plane acts on a batch of fields."""

from collections.abc import Iterable

import numpy as np

from ..._hosts.geometric import on_the_plane, owner
from ..._hosts.protocols import FieldType, Space
from ..._math.planar import PlanarGroup
from ..._math.waves import transform_image

CONTINUOUS_GROUP_ROTATIONS = 8


class Action:
    """A group's matrices, applied to the channels of a batch. With no fields, it leaves them."""

    def __init__(self, group: PlanarGroup, fields: list[np.ndarray]) -> None:
        self.group, self.fields = group, fields

    def on_channels(self, matrix: np.ndarray, batch: np.ndarray) -> np.ndarray:
        g = self.group.find(matrix)
        if g is None:
            raise ValueError("out_type's group is not a subgroup of in_type's; check both gspaces")
        if not self.fields:
            return batch
        ends = np.cumsum([field.shape[1] for field in self.fields])
        pieces = np.split(batch.reshape(*batch.shape[:2], -1), ends[:-1], axis=1)
        turned = [field[g] @ piece for field, piece in zip(self.fields, pieces, strict=True)]
        return np.concatenate(turned, axis=1).reshape(batch.shape)

    def on_images(self, matrix: np.ndarray, batch: np.ndarray) -> np.ndarray:
        """Move the pixels as well, for a matrix that maps the grid to itself."""
        return self.on_channels(matrix, transform_image(batch, matrix))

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


def gap(actual: np.ndarray, expected: np.ndarray) -> float:
    """‖actual − expected‖ / ‖expected‖."""
    if actual.shape != expected.shape:
        return float("inf")
    difference = np.linalg.norm(actual - expected)
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(difference / np.linalg.norm(expected)) if difference != 0 else 0.0
