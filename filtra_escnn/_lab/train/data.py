"""A data set, split and sized for an experiment."""

import hashlib
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from ..._checks import by
from ..hardware import require_room
from ..readers import NEEDS_VOLUMES, read, read_digits
from ..readers.arrays import Labelled, Splits, require_classes
from ..readers.function import read_function
from ..readers.sizing import Size, fitted, padded, with_channels

SMALLEST_DATA_SET = 20
MAX_VALIDATION_IMAGES = 5000
VALUES_AT_ONCE = 1 << 24


class Images(NamedTuple):
    pixels: torch.Tensor  # [count, channels, *sides], from 0 to 1
    labels: torch.Tensor


@dataclass(frozen=True)
class Data:
    train: Images
    validation: Images
    test: Images
    class_names: tuple[str, ...]
    size: Size  # What the network gets.
    mean: float
    deviation: float
    fingerprint: str
    notes: tuple[str, ...]  # For the report.
    axis: tuple[float, ...] | None = None  # The (x, y, z) about which volumes turn, if only one.

    @property
    def channels(self) -> int:
        return self.train.pixels.shape[1]

    @property
    def classes(self) -> int:
        return len(self.class_names)

    @property
    def splits(self) -> dict[str, Images]:
        return {"train": self.train, "validation": self.validation, "test": self.test}

    def counts(self) -> dict[str, list[int]]:
        """How many images of each class are in each split."""
        columns = [part.labels.bincount(minlength=self.classes) for part in self.splits.values()]
        return dict(zip(self.class_names, torch.stack(columns, 1).tolist(), strict=True))


def load(
    path: Path | None,  # Or MODULE:FUNCTION.
    train_size: int | None = None,
    test_size: int | None = None,
    *,
    channels: str | None = None,
    uses_labels: bool = True,
    size: Size | None = None,
    centre_strides: bool = True,
    colours: int | None = None,
    dimensions: int = 2,
) -> Data:
    """Shuffle (files are often sorted by label) and split, the same way for every seed.

    With no `size`, images keep theirs, unless `centre_strides` asks for the nearest square on which
    three strides of 2 stay centred. `colours` is the number of channels that the network takes.
    """
    source = f"--data {path}"
    is_function = path and not path.exists() and re.fullmatch(r".+:\w+", str(path))
    if is_function:
        splits = read_function(str(path), channels, size, dimensions)
    elif path is None and dimensions == 3:
        raise ValueError(f"the built-in digits are pictures, and {NEEDS_VOLUMES}")
    else:
        splits = read_digits() if path is None else read(path, channels, size, dimensions)
    train, notes = splits.train, splits.notes
    if len(train.labels) < SMALLEST_DATA_SET:
        raise ValueError(
            f"{source} has {len(train.labels)} images; use {SMALLEST_DATA_SET} or more"
        )
    low, high = float(train.images.min()), float(train.images.max())
    if low == high:
        raise ValueError(f"{source} has blank images: every pixel is {low:g}")
    if uses_labels:
        require_classes(source, splits)
    elif not splits.is_upright:
        raise ValueError(
            f"{source} is rotated already, by unknown angles; use --task classification"
        )
    labels = np.concatenate([part.labels for part in splits[:3] if part])
    classes = splits.classes or np.unique(labels).tolist()
    numbers = {label: number for number, label in enumerate(classes)}
    # float32 would lose a narrow range that lies far from zero, or one beyond its exponents.
    fits = max(-low, high) < 256 * (high - low) and 1e-30 < high - low < 1e30

    _, present, *sides = train.images.shape
    stored = size or ((max(sides), max(sides)) if centre_strides else tuple(sides))
    if colours is None or dimensions == 3 or {colours, present} != {1, 3}:
        colours = present
    else:
        made = "grey" if colours == 1 else "RGB"
        notes += (f"The images were made {made}, which is what the model takes.",)
    chosen = _split(splits, train_size, test_size)
    count = sum(len(index) for _, index in chosen)
    require_room(
        f"{source}: {count:,} images of {colours}×{by(stored)}",
        4 * count * colours * math.prod(stored),
        "use a smaller --size, or --train-size",
    )

    def take(part: Labelled, index: np.ndarray) -> Images:
        pixels = torch.empty(len(index), colours, *stored)
        step = max(1, VALUES_AT_ONCE // max(part.images[0].size, pixels[0].numel()))
        for start in range(0, len(index), step):
            some = part.images[index[start : start + step]].astype("f4" if fits else "f8")
            scaled = with_channels(torch.from_numpy((some - low) / (high - low)).float(), colours)
            pixels[start : start + step] = padded(fitted(scaled, size), stored)
        own = part.labels[index].astype(labels.dtype).tolist()
        return Images(pixels, torch.tensor([numbers[label] for label in own]))

    training, validation, testing = (take(*choice) for choice in chosen)
    digest = hashlib.sha256(str(stored).encode() if is_function else b"")  # Code can reshape.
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
        class_names=tuple(map(_name, classes)),
        size=(centred, centred) if centre_strides and size is None else stored,
        mean=float(training.pixels.mean()),
        deviation=float(training.pixels.std()) or 1.0,
        fingerprint=digest.hexdigest()[:16],
        notes=notes,
    )


def _name(label: str | bytes | float) -> str:
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace")
    return label if isinstance(label, str) else str(int(label))


def _split(
    splits: Splits, train_size: int | None, test_size: int | None
) -> list[tuple[Labelled, np.ndarray]]:
    """Where the training, validation and test images are: a set, and places in it."""
    train, test, validation = splits[:3]
    random = np.random.RandomState(0)  # Its stream is the same in every numpy.
    order = random.permutation(len(train.labels))

    def own_or_held_out(
        own: Labelled | None, one_in: int, most: int
    ) -> tuple[Labelled, np.ndarray]:
        nonlocal order
        if own is not None:
            return own, random.permutation(len(own.labels))[:test_size]
        if splits.groups is None:
            is_held = np.arange(len(order)) < min(len(order) // one_in, most)
        else:  # Whole groups, taken evenly from the classes.
            names, firsts = np.unique(splits.groups[order], return_index=True)
            by_class = np.lexsort([random.permutation(len(names)), train.labels[order[firsts]]])
            is_held = np.isin(splits.groups[order], names[by_class[::one_in]])
        held_out, order = order[is_held], order[~is_held]
        return train, held_out[:most][:test_size]

    testing = own_or_held_out(test, 5, len(order))
    validating = own_or_held_out(validation, 8, MAX_VALIDATION_IMAGES)
    return [(train, order[:train_size]), validating, testing]
