"""Making sense of arrays of images and labels, whichever file they came from."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

CHANNEL_AXES = "first", "last"
MOST_COLOURS = 4
LARGEST_SCALE_GAP = 0.4  # Of the range. Pixels from 0 to 1 beside ones from -1 to 1 give 0.5.


class Labelled(NamedTuple):
    images: np.ndarray  # [count, channels, height, width]
    labels: np.ndarray  # [count]


class Splits(NamedTuple):
    train: Labelled
    test: Labelled | None = None  # If the files have a test set.
    notes: tuple[str, ...] = ()
    validation: Labelled | None = None
    is_upright: bool = True


def labelled(
    source: str, images: np.ndarray, labels: np.ndarray, channels: str | None = None
) -> Labelled:
    """`channels` says whether their axis comes "first" or "last", if the shape does not."""
    shape = images.shape
    if images.ndim == 2 and math.isqrt(shape[1]) ** 2 == shape[1]:
        images = images.reshape(len(images), math.isqrt(shape[1]), math.isqrt(shape[1]))
    if images.ndim not in (3, 4) or not images.size or images.dtype.kind not in "buif":
        raise ValueError(
            f"{source}: the images are {images.dtype} of shape {shape}; use numbers of shape "
            "[count, height, width], with or without an axis of channels"
        )
    if images.ndim == 3:
        images = images[:, None]
    elif (channels or _channel_axis(source, shape)) == "last":
        images = images.transpose(0, 3, 1, 2)
    if images.dtype.kind == "f" and not np.isfinite(images).all():
        raise ValueError(f"{source}: the images hold NaN or infinity")
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.shape != (len(images),):
        raise ValueError(f"{source}: {len(images)} images, but labels of shape {labels.shape}")
    if labels.dtype.kind == "f" and (labels != np.round(labels)).any():
        raise ValueError(f"{source}: the labels are not whole numbers; use one class per image")
    return Labelled(images, labels)


def _channel_axis(source: str, shape: tuple[int, ...]) -> str:
    """Few channels and square images are each a sign. One reading must have more than the other."""
    _, a, b, c = shape
    first, last = (a <= MOST_COLOURS) + (b == c), (c <= MOST_COLOURS) + (a == b)
    if first == last:
        raise ValueError(
            f"{source}: images of shape {shape} may be {a} channels of {b}×{c}, or {c} channels "
            f"of {a}×{b}; pass --channels first or --channels last"
        )
    return "first" if first > last else "last"


def require_same_images(source: object, train: np.ndarray, test: np.ndarray) -> None:
    if test.shape[1:] != train.shape[1:]:
        raise ValueError(
            f"{source} has training images of shape {train.shape[1:]} "
            f"and test images of shape {test.shape[1:]}"
        )
    # Typical images are compared, as the extremes of a whole set depend on a few pixels.
    typical = np.median(_ranges(test), axis=0)
    nearest = np.clip(typical, *np.quantile(_ranges(train), [0.05, 0.95], axis=0))
    if np.abs(typical - nearest).max() > LARGEST_SCALE_GAP * max(np.ptp(typical), np.ptp(nearest)):
        raise ValueError(
            f"{source} has training pixels from {train.min():g} to {train.max():g} and test "
            f"pixels from {test.min():g} to {test.max():g}; save both on the same scale"
        )


def _ranges(images: np.ndarray) -> np.ndarray:
    """The least and the greatest pixel of each image, leaving out the blank ones if it can."""
    ranges = np.stack([images.min(axis=(1, 2, 3)), images.max(axis=(1, 2, 3))], 1).astype(float)
    shown = ranges[:, 0] < ranges[:, 1]
    return ranges[shown] if shown.any() else ranges


def require_classes(source: str, train: np.ndarray, test: np.ndarray | None) -> None:
    known = np.unique(train).tolist()
    if known == [""]:
        raise ValueError(
            f"{source} has no classes; put each one's pictures in a folder of their own"
        )
    if len(known) < 2:
        raise ValueError(f"{source} labels every training image {known[0]!r}; use two classes")
    if test is not None and (unknown := sorted(set(np.unique(test).tolist()) - set(known))):
        raise ValueError(
            f"{source} has test labels that no training image has: {some(unknown)}; "
            f"use the training labels, {some(known)}"
        )


def some(labels: Sequence[object]) -> str:
    return ", ".join(map(repr, labels[:10])) + ", …" * (len(labels) > 10)


def files_by_name(folder: Path) -> dict[str, Path]:
    """In lower case."""
    return {file.name.lower(): file for file in sorted(folder.iterdir()) if file.is_file()}
