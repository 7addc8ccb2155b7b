"""Bringing images, [..., channels, height, width], to one size and one number of channels."""

import torch
import torch.nn.functional as F

Size = tuple[int, int]  # Height and width.
LUMA = 0.299, 0.587, 0.114  # ITU-R BT.601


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
