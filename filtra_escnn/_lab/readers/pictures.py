"""Reading one picture, as a viewer would show it."""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageFile, ImageOps

from .sizing import Size, fitted

SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff"),
    *(".bmp", ".gif", ".webp", ".pgm", ".ppm"),
}
# The content decides among these. Pillow's other formats include one that starts a program.
FORMATS = "PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "PPM"
BACKGROUND = 0.5  # Behind transparent pixels. Black and white strokes both show on it.
DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")


class Picture(NamedTuple):
    pixels: torch.Tensor  # [1, 1 or 3, height, width]
    has_white: bool  # Then it is 1. Floats and 32-bit integers have no agreed range.
    pages: int


@contextmanager
def opened(file: Path) -> Iterator[ImageFile.ImageFile]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They are about metadata, or sizes below the limit.
            # Given a name, Pillow maps a plain TIFF into memory, and garbles one that is turned.
            with file.open("rb") as raw, Image.open(raw, formats=FORMATS) as image:
                yield image
    except Exception as error:  # Each decoder has errors of its own.
        cause = "not a picture" if isinstance(error, Image.UnidentifiedImageError) else error
        raise ValueError(f"{file} cannot be read ({cause}); save it again, or remove it") from None


def read_picture(file: Path, size: Size | None) -> Picture:
    with opened(file) as image:
        pages = getattr(image, "n_frames", 1)
        if size is not None:  # A JPEG decodes far sooner at a fraction of its size.
            image.draft(None, (4 * max(size), 4 * max(size)))
        has_white = image.mode not in ("I", "F")
        pixels = _pixels(image, file)
        if not np.isfinite(pixels).all():
            raise ValueError("it holds NaN or infinity")
    if (pixels == pixels[:, :, :1]).all():
        pixels = pixels[:, :, :1]
    planes = torch.from_numpy(np.ascontiguousarray(pixels.transpose(2, 0, 1)))
    return Picture(fitted(planes[None], size), has_white, pages)


def _pixels(image: ImageFile.ImageFile, file: Path) -> np.ndarray:
    """[height, width, 1 or 3], in float32."""
    if image.mode[0] in "IF":
        white = 65535 if image.mode.startswith("I;16") else 1
        return _upright(image)[:, :, None] / white
    layouts = {_layout(tile)[0] for tile in image.tile}
    if layouts == {"LA;16B"}:  # Read as four bytes.
        halves = _decoded_as(file, "RGBA")
        pixels = (256 * halves[:, :, [0, 0, 0, 2]] + halves[:, :, [1, 1, 1, 3]]) / 65535
    elif len(layouts) == 1 and (deep := DEEP_COLOUR.fullmatch(layouts.pop())):
        # Pillow keeps the high bytes of these. Told the other byte order, it keeps the low ones.
        is_big = deep[2] == "B" or (deep[2] == "N" and sys.byteorder == "big")
        pixels = (256 * _upright(image) + _decoded_as(file, deep[1] + "BL"[is_big])) / 65535
    else:
        mode = "RGBA" if image.has_transparency_data else "L" if image.mode == "L" else "RGB"
        pixels = np.atleast_3d(_upright(image, mode)) / 255
    if pixels.shape[2] < 4:
        return pixels
    return pixels[:, :, :3] * pixels[:, :, 3:] + BACKGROUND * (1 - pixels[:, :, 3:])


def _upright(image: Image.Image, mode: str | None = None) -> np.ndarray:
    turned = ImageOps.exif_transpose(image)
    return np.asarray(turned.convert(mode) if mode else turned).astype(np.float32)


def _layout(tile: tuple) -> list[str]:
    """How a part of the file lays out its pixels, and then the decoder's other arguments."""
    layout, *rest = tile[3] if isinstance(tile[3], tuple) else [tile[3]]
    return [str(layout), *rest]


def _decoded_as(file: Path, layout: str) -> np.ndarray:
    with file.open("rb") as raw, Image.open(raw, formats=FORMATS) as image:
        image.tile = [tile._replace(args=(layout, *_layout(tile)[1:])) for tile in image.tile]
        return _upright(image)
