"""A data set, split and sized for an experiment."""

import hashlib
import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from ..memory import require_room
from ..readers import read, read_digits
from ..readers.arrays import Labelled, require_classes
from ..readers.sizing import Size, fitted, padded, with_channels

SMALLEST_DATA_SET = 20
MAX_VALIDATION_IMAGES = 5000
VALUES_AT_ONCE = 1 << 24


class Images(NamedTuple):
    pixels: torch.Tensor  # [count, channels, height, width], from 0 to 1
    labels: torch.Tensor


@dataclass(frozen=True)
class Data:
    train: Images
    validation: Images
    test: Images
    classes: int
    size: Size  # What the network gets.
    mean: float
    deviation: float
    fingerprint: str
    notes: tuple[str, ...]  # For the report.

    @property
    def channels(self) -> int:
        return self.train.pixels.shape[1]


def load(
    path: Path | None,
    train_size: int | None = None,
    test_size: int | None = None,
    *,
    channels: str | None = None,
    uses_labels: bool = True,
    size: Size | None = None,
    centre_strides: bool = True,
    colours: int | None = None,
) -> Data:
    """Shuffle (files are often sorted by label) and split, the same way for every seed.

    With no `size`, images keep theirs, unless `centre_strides` asks for the nearest square on which
    three strides of 2 stay centred. `colours` is the number of channels that the network takes.
    """
    source = f"--data {path}"
    splits = read_digits() if path is None else read(path, channels, size)
    train, test, notes = splits.train, splits.test, splits.notes
    if len(train.labels) < SMALLEST_DATA_SET:
        raise ValueError(
            f"{source} has {len(train.labels)} images; use {SMALLEST_DATA_SET} or more"
        )
    low, high = float(train.images.min()), float(train.images.max())
    if low == high:
        raise ValueError(f"{source} has blank images: every pixel is {low:g}")
    others = [part.labels for part in (splits.validation, test) if part is not None]
    if uses_labels:
        require_classes(source, train.labels, np.concatenate(others) if others else None)
    elif not splits.is_upright:
        raise ValueError(
            f"{source} is rotated already, by unknown angles; use --task classification"
        )
    classes = np.unique(np.concatenate([train.labels, *others]))

    _, present, *sides = train.images.shape
    stored = size or ((max(sides), max(sides)) if centre_strides else (sides[0], sides[1]))
    if colours is None or {colours, present} != {1, 3}:
        colours = present
    else:
        made = "grey" if colours == 1 else "RGB"
        notes += (f"The images were made {made}, which is what the model takes.",)
    chosen = _split(train, splits.validation, test, train_size, test_size)
    count = sum(len(index) for _, index in chosen)
    require_room(
        f"{source}: {count:,} images of {colours}×{stored[0]}×{stored[1]}",
        4 * count * colours * math.prod(stored),
        "use a smaller --size, or --train-size",
    )

    def take(part: Labelled, index: np.ndarray) -> Images:
        pixels = torch.empty(len(index), colours, *stored)
        step = max(1, VALUES_AT_ONCE // max(part.images[0].size, pixels[0].numel()))
        for start in range(0, len(index), step):
            some = part.images[index[start : start + step]].astype(np.float32)
            scaled = with_channels(torch.from_numpy((some - low) / (high - low)), colours)
            pixels[start : start + step] = padded(fitted(scaled, size), stored)
        return Images(pixels, torch.tensor(np.searchsorted(classes, part.labels[index])))

    training, validation, testing = (take(*choice) for choice in chosen)
    digest = hashlib.sha256()
    for tensor in (*training, *validation, *testing):
        digest.update(tensor.numpy().data)
    unseen = int(torch.isin(testing.labels, training.labels, invert=True).sum())
    if uses_labels and unseen:
        notes += (
            f"{unseen:,} test images cannot be classified: no image of their class is among the "
            f"{len(training.labels):,} that were drawn for training.",
        )
    centred = 8 * max(1, round((stored[0] - 1) / 8)) + 1
    return Data(
        training,
        validation,
        testing,
        classes=len(classes),
        size=(centred, centred) if centre_strides and size is None else stored,
        mean=float(training.pixels.mean()),
        deviation=float(training.pixels.std()) or 1.0,
        fingerprint=digest.hexdigest()[:16],
        notes=notes,
    )


def _split(
    train: Labelled,
    validation: Labelled | None,
    test: Labelled | None,
    train_size: int | None,
    test_size: int | None,
) -> list[tuple[Labelled, np.ndarray]]:
    """Where the training, validation and test images are: a set, and places in it."""
    random = np.random.RandomState(0)  # Its stream is the same in every numpy.
    order = random.permutation(len(train.labels))

    def own_or_held_out(own: Labelled | None, count: int) -> tuple[Labelled, np.ndarray]:
        nonlocal order
        if own is not None:
            return own, random.permutation(len(own.labels))[:test_size]
        held_out, order = order[:count], order[count:]
        return train, held_out[:test_size]

    testing = own_or_held_out(test, len(order) // 5)
    validating = own_or_held_out(validation, min(len(order) // 8, MAX_VALIDATION_IMAGES))
    return [(train, order[:train_size]), validating, testing]
