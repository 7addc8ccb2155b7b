"""The random poses in which images are shown."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from scipy.spatial.transform import Rotation

from ..._hosts.geometric import owner
from ..._hosts.protocols import FieldType
from ..._math.waves import axis_directions
from .data import Data


def rotations(count: int, mirror: bool, random: torch.Generator) -> torch.Tensor:
    """Affine maps [count, 2, 3] in image coordinates."""
    angles, flips, shifts = _draw(count, mirror, random)
    return _affine(angles, flips, torch.zeros_like(shifts))


def rotations_in_space(
    count: int, axis: tuple[float, ...] | None, random: torch.Generator
) -> torch.Tensor:
    """[count, 3, 4]: about the axis or, with none, uniform over all rotations."""
    if axis is None:
        turns = Rotation.from_quat(torch.randn(count, 4, generator=random).numpy())
    else:
        angles = _draw(count, False, random)[0].numpy()
        turns = Rotation.from_rotvec(np.outer(angles, axis * axis_directions(3)))
    return F.pad(torch.from_numpy(turns.as_matrix()).float(), (0, 1))


def main_axis(in_type: FieldType) -> tuple[float, ...] | None:
    """The line that a group of 3-D space maps to itself, if there is one. z is preferred."""
    matrices = np.array([g for _, g in owner(in_type).elements(in_type.gspace, (), ())])
    vectors = Rotation.from_matrix(matrices * np.linalg.det(matrices)[:, None, None]).as_rotvec()
    for vector in np.array([0.0, 0.0, 1.0]), *vectors[np.abs(vectors).max(axis=1) > 1e-6]:
        axis = vector / np.linalg.norm(vector)
        if np.allclose(np.abs(matrices @ axis @ axis), 1):
            return tuple((axis.round(9) + 0.0).tolist())
    return None


def jitters(count: int, random: torch.Generator) -> torch.Tensor:
    """Upright, but shifted and mirrored, as photographs usually are in training."""
    angles, flips, shifts = _draw(count, True, random)
    return _affine(torch.zeros_like(angles), flips, shifts)


def upright(count: int, dimensions: int) -> torch.Tensor:
    return torch.eye(dimensions, dimensions + 1).expand(count, -1, -1)


def _draw(count: int, mirror: bool, random: torch.Generator) -> tuple[torch.Tensor, ...]:
    angles = torch.rand(count, generator=random) * 2 * math.pi
    flips = 1 - 2 * torch.randint(1 + mirror, (count,), generator=random)
    return angles, flips, (torch.rand(count, 2, generator=random) - 0.5) / 2


def _affine(angles: torch.Tensor, flips: torch.Tensor, shifts: torch.Tensor) -> torch.Tensor:
    cos, sin = angles.cos(), angles.sin()
    rows = [[flips * cos, -flips * sin, shifts[:, 0]], [sin, cos, shifts[:, 1]]]
    return torch.stack([torch.stack(row, dim=1) for row in rows], dim=1)


def up_vectors(poses: torch.Tensor) -> torch.Tensor:
    """Where the top of each posed picture points, with y upwards."""
    return torch.stack([-poses[:, 1, 0], poses[:, 1, 1]], dim=1)


def posed(
    data: Data, pixels: torch.Tensor, poses: torch.Tensor, disk: bool, mode: str = "bilinear"
) -> torch.Tensor:
    """A batch as the network gets it: posed, and standardised."""
    # torch's coordinates run from -1 to 1 along each side, which would shear a rotated oblong.
    stretch = poses.new_tensor(data.size[::-1]) / min(data.size)
    stretched = poses * F.pad(stretch, (0, 1), value=1.0)
    grid = F.affine_grid(stretched, [len(pixels), data.channels, *data.size], align_corners=False)
    images = F.grid_sample(pixels, grid / stretch, mode, align_corners=False)
    images = (images - data.mean) / data.deviation
    if not disk:
        return images
    # The corners would give the angle away.
    return images * (grid.norm(dim=3) <= 1 - 0.5 / min(data.size))[:, None]
