"""The random poses in which images are shown."""

import math

import torch
import torch.nn.functional as F

from .data import Data


def rotations(count: int, mirror: bool, random: torch.Generator) -> torch.Tensor:
    """Affine maps [count, 2, 3] in image coordinates."""
    angles, flips, shifts = _draw(count, mirror, random)
    return _affine(angles, flips, torch.zeros_like(shifts))


def jitters(count: int, random: torch.Generator) -> torch.Tensor:
    """Upright, but shifted and mirrored, as photographs usually are in training."""
    angles, flips, shifts = _draw(count, True, random)
    return _affine(torch.zeros_like(angles), flips, shifts)


def upright(count: int) -> torch.Tensor:
    return torch.eye(2, 3).expand(count, 2, 3)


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


def posed(data: Data, pixels: torch.Tensor, poses: torch.Tensor, disk: bool) -> torch.Tensor:
    """A batch as the network gets it: posed, and standardised."""
    # torch's coordinates run from -1 to 1 along each side, which would shear a rotated oblong.
    stretch = poses.new_tensor(data.size[::-1]) / min(data.size)
    stretched = poses * F.pad(stretch, (0, 1), value=1.0)
    grid = F.affine_grid(stretched, [len(pixels), data.channels, *data.size], align_corners=False)
    images = F.grid_sample(pixels, grid / stretch, align_corners=False)
    images = (images - data.mean) / data.deviation
    if not disk:
        return images
    # The corners would give the angle away.
    return images * (grid.norm(dim=3) <= 1 - 0.5 / min(data.size))[:, None]
