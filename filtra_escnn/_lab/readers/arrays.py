"""Making sense of arrays of images and labels, whichever file they came from."""

import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..._checks import by
from .files import BY_FUNCTION

# split → the words for it
SPLITS = {
    "train": "train|training",
    "test": "test|testing",
    "validation": "val|valid|validation|dev",
}
CHANNEL_AXES = "first", "last"
MOST_COLOURS = 4
LARGEST_SCALE_GAP = 0.4  # Of the range. Pixels from 0 to 1 beside ones from -1 to 1 give 0.5.


class Labelled(NamedTuple):
    images: np.ndarray  # [count, channels, *sides]
    labels: np.ndarray  # [count]


class Splits(NamedTuple):
    train: Labelled
    test: Labelled | None = None  # This and the next, if the data set has its own.
    validation: Labelled | None = None
    notes: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()  # In their order, where that is not numpy's.
    table: Path | None = None  # One that was not read, and may hold the labels.
    is_upright: bool = True
    groups: np.ndarray | None = None  # Training images that share an entry stay in one split.


def split_named(name: str) -> str | None:
    """The split that a name such as training_set, seg_test or ValData speaks of, if only one."""
    words = re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()
    pattern = "(?<![a-z])({})(sets?|data|dataset|images)?(?![a-z])"
    found = [split for split in SPLITS if re.search(pattern.format(SPLITS[split]), words)]
    return found[0] if len(found) == 1 else None


def labelled(
    source: str,
    images: np.ndarray,
    labels: np.ndarray,
    channels: str | None = None,
    dimensions: int = 2,
) -> Labelled:
    """`channels` says whether their axis comes "first" or "last", if the shape does not.

    No shape tells a picture with channels from a volume, so the model's `dimensions` do.
    """
    shape = images.shape
    if images.ndim == 2 and (side := round(shape[1] ** (1 / dimensions))) ** dimensions == shape[1]:
        images = images.reshape(len(images), *[side] * dimensions)
    if images.ndim - dimensions not in (1, 2) or not images.size or images.dtype.kind not in "buif":
        hint = ". Volumes need a --model that takes them" if images.ndim == 5 else ""
        raise ValueError(
            f"{source}: the images are {images.dtype} of shape {shape}; use numbers of shape "
            f"[count, {'depth, ' * (dimensions == 3)}height, width], with or without an axis of "
            f"channels{', as the model takes volumes' if dimensions == 3 else hint}"
        )
    if len(shape) == 4 == 1 + dimensions and min(shape[1], shape[3]) <= MOST_COLOURS:
        raise ValueError(
            f"{source}: images of shape {shape} look like pictures with channels, and the model "
            "takes volumes; if they are thin volumes, give them an axis of one channel"
        )
    if images.ndim == 1 + dimensions:
        images = images[:, None]
    elif (channels or _channel_axis(source, shape)) == "last":
        images = np.moveaxis(images, -1, 1)
    if images.dtype.kind == "f" and not np.isfinite(images).all():
        raise ValueError(f"{source}: the images hold NaN or infinity")
    labels = labels.squeeze(
        tuple(axis for axis in range(1, labels.ndim) if labels.shape[axis] == 1)
    )
    if labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.shape != (len(images),):
        raise ValueError(f"{source}: {len(images)} images, but labels of shape {labels.shape}")
    if labels.dtype.kind == "f" and (labels != np.round(labels)).any():
        raise ValueError(f"{source}: the labels are not whole numbers; use one class per image")
    return Labelled(images, labels)


def _channel_axis(source: str, shape: tuple[int, ...]) -> str:
    """Few channels and equal sides are each a sign. One reading must have more than the other."""
    readings = (shape[1], shape[2:]), (shape[-1], shape[1:-1])
    first, last = (
        (count <= MOST_COLOURS) + sum(a == b for a, b in itertools.pairwise(sides))
        for count, sides in readings
    )
    if first == last:
        either = ", or ".join(f"{count} channels of {by(sides)}" for count, sides in readings)
        raise ValueError(
            f"{source}: images of shape {shape} may be {either}; "
            "pass --channels first or --channels last"
        )
    return "first" if first > last else "last"


def divided(images: np.ndarray, labels: Mapping[str, np.ndarray]) -> dict[str, Labelled]:
    """Each split's labels with its images, which lie one split after another."""
    parts = np.split(images, np.cumsum([len(part) for part in labels.values()]))
    return {split: Labelled(parts[n], labels[split]) for n, split in enumerate(labels)}


def matching(source: str | Path, parts: dict[str, Labelled]) -> Splits:
    """The splits, if all their images have one shape and one scale."""
    train = parts["train"].images
    usual = np.quantile(_ranges(train), [0.05, 0.95], axis=0)
    for split, (images, _) in parts.items():
        if images.shape[1:] != train.shape[1:]:
            raise ValueError(
                f"{source} has training images of shape {train.shape[1:]} "
                f"and {split} images of shape {images.shape[1:]}"
            )
        # Typical images are compared, as the extremes of a whole set depend on a few pixels.
        typical = np.median(_ranges(images), axis=0)
        nearest = np.clip(typical, *usual)
        if max(abs(typical - nearest)) > LARGEST_SCALE_GAP * max(np.ptp(typical), np.ptp(nearest)):
            raise ValueError(
                f"{source} has training pixels from {train.min():g} to {train.max():g} and {split} "
                f"pixels from {images.min():g} to {images.max():g}; save both on the same scale"
            )
    return Splits(parts["train"], parts.get("test"), parts.get("validation"))


def _ranges(images: np.ndarray) -> np.ndarray:
    """The least and the greatest pixel of each image, leaving out the blank ones if it can."""
    axes = tuple(range(1, images.ndim))
    ranges = np.stack([images.min(axis=axes), images.max(axis=axes)], 1).astype(float)
    shown = ranges[:, 0] < ranges[:, 1]
    return ranges[shown] if shown.any() else ranges


def require_classes(source: str, splits: Splits) -> None:
    known = np.unique(splits.train.labels).tolist()
    if len(known) < 2 and splits.table:
        raise ValueError(
            f"{source} has no folder for each class, and the table {splits.table}, which --data "
            f"does not read; {BY_FUNCTION}"
        )
    if known == [""]:
        raise ValueError(
            f"{source} has no classes; put each one's pictures in a folder of their own, "
            f"or {BY_FUNCTION}"
        )
    if len(known) < 2:
        raise ValueError(f"{source} labels every training image {known[0]!r}; use two classes")
    for split, part in ("test", splits.test), ("validation", splits.validation):
        if part and (unknown := sorted(set(part.labels.tolist()) - set(known))):
            raise ValueError(
                f"{source} has {split} labels that no training image has: {some(unknown)}; "
                f"use the training labels, {some(known)}"
            )


def some(names: Sequence[str | float]) -> str:
    return ", ".join(map(repr, names[:10])) + ", …" * (len(names) > 10)
