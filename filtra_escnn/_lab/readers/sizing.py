"""Bringing images, [count, channels, *sides], to one size and one number of channels."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

from ..._checks import by
from ..hardware import require_room

Size = tuple[int, ...]  # Height and width, after the depth of a volume.
LUMA = 0.299, 0.587, 0.114  # ITU-R BT.601


def as_floats(values: np.ndarray) -> np.ndarray:
    """In float32, unless that could lose digits."""
    return values.astype(np.float32 if np.can_cast(values.dtype, np.float32) else np.float64)


def fitted_sides(sides: Sequence[int], size: Size | None) -> list[int]:
    """Scaled so that they just fit in the size, with their proportions kept."""
    scale = min(most / side for most, side in zip(size or sides, sides, strict=True))
    return [max(1, round(side * scale)) for side in sides]


def fitted(images: torch.Tensor, size: Size | None) -> torch.Tensor:
    if size is None:
        return images
    *depth, height, width = fitted_sides(images.shape[2:], size)
    resized = partial(F.interpolate, mode="bilinear", antialias=True)
    if not depth:
        return resized(images, (height, width))
    # Only images can be scaled without aliasing: first each slice, and then each pixel's column.
    slices = resized(images.flatten(1, 2), (height, width)).unflatten(1, images.shape[1:3])
    return resized(slices.flatten(3), (*depth, height * width)).unflatten(3, (height, width))


def padded(images: torch.Tensor, size: Size, value: float = 0.0) -> torch.Tensor:
    gaps = (side - own for side, own in zip(size[::-1], images.shape[::-1], strict=False))
    return F.pad(images, [half for gap in gaps for half in (gap // 2, gap - gap // 2)], value=value)


def with_channels(images: torch.Tensor, channels: int) -> torch.Tensor:
    """From grey to RGB, or back."""
    if images.shape[1] == channels:
        return images
    if channels == 1:
        return (images * images.new_tensor(LUMA)[:, None, None]).sum(dim=1, keepdim=True)
    return images.expand(-1, channels, -1, -1)


def frame_for(
    source: str, shapes: Mapping[str, Sequence[int]], size: Size | None, itemsize: int = 4
) -> tuple[int, ...]:
    """The channels and the sides that hold each of the named images, if there is room."""
    channels, *sides = map(max, zip(*shapes.values(), strict=True))
    frame = channels, *(size or sides)
    largest = max(shapes, key=lambda name: math.prod(shapes[name]))
    what = f"{source}: {len(shapes):,} pictures of {by(frame)}"
    advice = "use a smaller --size" if size else f"the largest is {largest}, so pass --size"
    require_room(what, itemsize * len(shapes) * math.prod(frame), advice)
    return frame


def stacked(
    source: str, images: dict[str, torch.Tensor], size: Size | None
) -> tuple[np.ndarray, list[str]]:
    """Each [1, channels, *sides] in the middle of one frame, and a note if any is padded."""
    dtype = max((image.dtype for image in images.values()), key=lambda dtype: dtype.itemsize)
    shapes = {name: image.shape[1:] for name, image in images.items()}
    frame = frame_for(source, shapes, size, dtype.itemsize)
    by_channels = {shape[0]: name for name, shape in shapes.items()}
    if len(by_channels) > 1 and (by_channels.keys() != {1, 3} or len(frame) == 4):
        found = ", and ".join(f"{name} has {count}" for count, name in by_channels.items())
        raise ValueError(f"{source} mixes numbers of channels: {found}; give all the same number")
    darkest = min(float(image.min()) for image in images.values())
    stack = torch.empty(len(images), *frame, dtype=dtype)
    for row, image in zip(stack, images.values(), strict=True):
        row[:] = padded(with_channels(image, frame[0]), frame[1:], darkest)[0]
    smaller = sum(shape[1:] != frame[1:] for shape in shapes.values())
    note = f"{smaller:,} of the pictures were padded to {by(frame[1:])}."
    return stack.numpy(), [note] if smaller else []
