"""A data set split for an experiment, and the random poses in which its images are shown."""

import hashlib
import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from .arrays import Labelled, require_classes, require_same_images
from .files import read, read_digits

SMALLEST_DATA_SET = 20
MAX_VALIDATION_IMAGES = 5000


class Images(NamedTuple):
    pixels: torch.Tensor  # [count, channels, side, side], from 0 to 1
    labels: torch.Tensor


@dataclass(frozen=True)
class Data:
    train: Images
    validation: Images
    test: Images
    classes: int
    mean: float
    deviation: float
    fingerprint: str
    notes: tuple[str, ...]  # For the report.

    @property
    def channels(self) -> int:
        return self.train.pixels.shape[1]

    @property
    def input_size(self) -> int:
        """The nearest size on which three strides of 2 stay centred."""
        return 8 * max(1, round((self.train.pixels.shape[2] - 1) / 8)) + 1


def load(
    path: Path | None,
    train_size: int | None = None,
    test_size: int | None = None,
    *,
    channels: str | None = None,
    uses_labels: bool = True,
) -> Data:
    """Shuffle (files are often sorted by label) and split, the same way for every seed."""
    source = f"--data {path}"
    train, test, notes = read_digits() if path is None else read(path, channels)
    if len(train.labels) < SMALLEST_DATA_SET:
        raise ValueError(
            f"{source} has {len(train.labels)} images; use {SMALLEST_DATA_SET} or more"
        )
    low, high = float(train.images.min()), float(train.images.max())
    if low == high:
        raise ValueError(f"{source} has blank images: every pixel is {low:g}")
    if test is not None:
        require_same_images(source, train.images, test.images)
    if uses_labels:
        require_classes(source, train.labels, None if test is None else test.labels)

    random = np.random.RandomState(0)  # Its stream is the same in every numpy.
    order = random.permutation(len(train.labels))
    if test is None:
        test, test_order, order = train, order[: len(order) // 5], order[len(order) // 5 :]
    else:
        test_order = random.permutation(len(test.labels))
    held_out = min(len(order) // 8, MAX_VALIDATION_IMAGES)
    classes = np.unique(np.concatenate([train.labels, test.labels]))

    def take(part: Labelled, index: np.ndarray) -> Images:
        pixels = (part.images[index].astype(np.float32) - low) / (high - low)
        rows, columns = (max(pixels.shape[2:]) - side for side in pixels.shape[2:])
        margins = columns // 2, columns - columns // 2, rows // 2, rows - rows // 2
        labels = np.searchsorted(classes, part.labels[index])
        return Images(F.pad(torch.from_numpy(pixels), margins).contiguous(), torch.tensor(labels))

    splits = (
        take(train, order[held_out:][:train_size]),
        take(train, order[:held_out][:test_size]),
        take(test, test_order[:test_size]),
    )
    digest = hashlib.sha256()
    for tensor in (tensor for split in splits for tensor in split):
        digest.update(tensor.numpy().data)
    mean, deviation = float(splits[0].pixels.mean()), float(splits[0].pixels.std()) or 1.0
    unseen = int(torch.isin(splits[2].labels, splits[0].labels, invert=True).sum())
    if uses_labels and unseen:
        notes += (
            f"{unseen:,} test images cannot be classified: no image of their class is among the "
            f"{len(splits[0].labels):,} that were drawn for training.",
        )
    return Data(*splits, len(classes), mean, deviation, digest.hexdigest()[:16], notes)


def random_poses(count: int, rotate: bool, mirror: bool, random: torch.Generator) -> torch.Tensor:
    """Affine maps [count, 2, 3] in image coordinates. Upright images are shifted and mirrored."""
    angles = torch.rand(count, generator=random) * 2 * math.pi * rotate
    flips = 1 - 2 * torch.randint(2 if mirror or not rotate else 1, (count,), generator=random)
    shifts = (torch.rand(count, 2, generator=random) - 0.5) / 2 * (not rotate)
    cos, sin = angles.cos(), angles.sin()
    rows = [[flips * cos, -flips * sin, shifts[:, 0]], [sin, cos, shifts[:, 1]]]
    return torch.stack([torch.stack(row, dim=1) for row in rows], dim=1)


def up_vectors(poses: torch.Tensor) -> torch.Tensor:
    """Where the top of each posed picture points, with y upwards."""
    return torch.stack([-poses[:, 1, 0], poses[:, 1, 1]], dim=1)


def posed(data: Data, pixels: torch.Tensor, poses: torch.Tensor, disk: bool) -> torch.Tensor:
    size = data.input_size
    grid = F.affine_grid(poses, [len(pixels), data.channels, size, size], align_corners=False)
    images = (F.grid_sample(pixels, grid, align_corners=False) - data.mean) / data.deviation
    if not disk:
        return images
    # The corners would give the angle away.
    return images * (grid.norm(dim=3) <= 1 - 0.5 / size)[:, None]
