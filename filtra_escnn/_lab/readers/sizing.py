"""Bringing images, [..., channels, height, width], to one size and one number of channels."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
import torch.nn.functional as F

from ..memory import require_room

Size = tuple[int, int]  # Height and width.
LUMA = 0.299, 0.587, 0.114  # ITU-R BT.601


def as_floats(values: np.ndarray) -> np.ndarray:
    """In float32, unless that could lose digits."""
    return values.astype(np.float32 if np.can_cast(values.dtype, np.float32) else np.float64)


def fitted(images: torch.Tensor, size: Size | None) -> torch.Tensor:
    """Scaled so that they just fit in the size, with their proportions kept."""
    sides = images.shape[2:]
    if size is None:
        return images
    scale = min(size[0] / sides[0], size[1] / sides[1])
    scaled = [max(1, round(side * scale)) for side in sides]
    return F.interpolate(images, scaled, mode="bilinear", antialias=True)


def padded(images: torch.Tensor, size: Size, value: float = 0.0) -> torch.Tensor:
    rows, columns = size[0] - images.shape[-2], size[1] - images.shape[-1]
    margins = columns // 2, columns - columns // 2, rows // 2, rows - rows // 2
    return F.pad(images, margins, value=value)


def with_channels(images: torch.Tensor, channels: int) -> torch.Tensor:
    """From grey to RGB, or back."""
    if images.shape[1] == channels:
        return images
    if channels == 1:
        return (images * images.new_tensor(LUMA)[:, None, None]).sum(dim=1, keepdim=True)
    return images.expand(-1, channels, -1, -1)


def frame_for(
    source: str, shapes: Mapping[str, Sequence[int]], size: Size | None, itemsize: int = 4
) -> tuple[int, int, int]:
    """The channels, height and width that hold each of the named images, if there is room."""
    by_channels = {shape[0]: name for name, shape in shapes.items()}
    if len(by_channels) > 1 and by_channels.keys() != {1, 3}:
        found = ", and ".join(f"{name} has {count}" for count, name in by_channels.items())
        raise ValueError(f"{source} mixes numbers of channels: {found}; give all the same number")
    channels, *sides = map(max, zip(*shapes.values(), strict=True))
    height, width = size or sides
    largest = max(shapes, key=lambda name: math.prod(shapes[name]))
    what = f"{source}: {len(shapes):,} pictures of {channels}×{height}×{width}"
    advice = "use a smaller --size" if size else f"the largest is {largest}, so pass --size"
    require_room(what, itemsize * len(shapes) * channels * height * width, advice)
    return channels, height, width


def stacked(
    source: str, images: dict[str, torch.Tensor], size: Size | None
) -> tuple[np.ndarray, list[str]]:
    """Each [1, channels, height, width] in the middle of one frame, and a note if any is padded."""
    dtype = max((image.dtype for image in images.values()), key=lambda dtype: dtype.itemsize)
    shapes = {name: image.shape[1:] for name, image in images.items()}
    channels, height, width = frame_for(source, shapes, size, dtype.itemsize)
    darkest = min(float(image.min()) for image in images.values())
    stack = torch.empty(len(images), channels, height, width, dtype=dtype)
    for row, image in zip(stack, images.values(), strict=True):
        row[:] = padded(with_channels(image, channels), (height, width), darkest)[0]
    smaller = sum(shape[1:] != (height, width) for shape in shapes.values())
    note = f"{smaller:,} of the pictures were padded to {height}×{width}."
    return stack.numpy(), [note] if smaller else []
