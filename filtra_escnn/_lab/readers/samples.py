"""From the samples that a picture's file stores to the pixels that a viewer would show."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from .sizing import as_floats

ORIENTATION = 274  # The tag, in both TIFF and EXIF.
BACKGROUND = 0.5  # Behind transparent pixels. Black and white strokes both show on it.


class Picture(NamedTuple):
    pixels: torch.Tensor  # [1, channels, height, width]
    has_white: bool  # Then it is 1. Signed, 32-bit and floating-point pixels have no agreed range.
    is_filled: bool = False  # Some pixels were marked as missing.


class Header(NamedTuple):
    shape: tuple[int, int, int]  # Channels, height and width.
    pages: int
    decode: Callable[[], Picture]


def shown(
    samples: np.ndarray,  # [height, width, channels]
    white: int | None,
    has_alpha: bool = False,
    orientation: int = 1,
    is_weighted: bool = False,  # The colours have been multiplied by alpha.
) -> Picture:
    pixels = samples.astype(np.float32) / white if white else as_floats(samples)
    if not np.isfinite(pixels).all():
        raise ValueError("it holds NaN or infinity")
    if has_alpha:
        colours, alpha = pixels[:, :, :-1], pixels[:, :, -1:]
        pixels = (colours if is_weighted else colours * alpha) + BACKGROUND * (1 - alpha)
    if pixels.shape[2] == 3 and (pixels == pixels[:, :, :1]).all():
        pixels = pixels[:, :, :1]
    if orientation in range(2, 9):
        turned = pixels.swapaxes(0, 1) if orientation > 4 else pixels
        pixels = np.flip(turned, [(0,), (), (1,), (0, 1)][orientation % 4])
    return Picture(torch.from_numpy(pixels.transpose(2, 0, 1).copy())[None], white is not None)
