"""Reading the files of pictures. The decoders of the extra `images` are imported on demand."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageFile

from ..hardware import require_room
from .arrays import some
from .samples import ORIENTATION, Header, Picture, shown
from .sizing import Size, fitted, frame_for, stacked

SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff"),
    *(".bmp", ".gif", ".webp", ".pgm", ".ppm", ".pbm", ".pnm"),
}
# The content decides among these. Pillow's other formats include one that starts a program.
FORMATS = "PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "PPM"
TIFF_SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
PNG_DEPTH = 24  # Where in the file its bits per sample are.


def is_picture(file: Path) -> bool:
    return file.suffix.lower() in SUFFIXES


def read_pictures(root: Path, files: list[Path], size: Size | None) -> tuple[np.ndarray, list[str]]:
    """All of them in one array, and notes for the report."""
    shapes, paged = {}, []
    for file in files:
        with _opened(file, size) as header:
            shapes[str(file)] = header.shape
            paged += [str(file)] * (header.pages > 1)
        require_room(str(file), 4 * math.prod(header.shape), "cut it into smaller pictures")
    frame_for(f"--data {root}", shapes, size)  # Too many are refused before any is decoded.
    pictures = {str(file): read_picture(file, size) for file in files}
    kinds = {picture.has_white: file for file, picture in pictures.items()}
    if len(kinds) > 1:
        raise ValueError(
            f"{kinds[False]} has signed, 32-bit or floating-point pixels, whose scale is not "
            f"known, and {kinds[True]} has not; save them all in one way"
        )
    images, notes = stacked(f"--data {root}", {f: p.pixels for f, p in pictures.items()}, size)
    filled = [file for file, picture in pictures.items() if picture.is_filled]
    for remark, names in (
        ("Only the first page was read of these", paged),
        ("Pixels that are marked as no data were given their band's mean in these", filled),
    ):
        if names:
            notes.append(f"{remark}, {len(names):,} in all: {some(names)}.")
    return images, notes


def read_picture(file: Path, size: Size | None) -> Picture:
    with _opened(file, size) as header:
        picture = header.decode()
    return picture._replace(pixels=fitted(picture.pixels, size))


@contextmanager
def _opened(file: Path, size: Size | None) -> Iterator[Header]:
    try:
        with warnings.catch_warnings(), file.open("rb") as raw:
            warnings.simplefilter("ignore")  # They are about metadata, or sizes below the limit.
            yield _header(raw, size)
    except Exception as error:  # Each decoder has errors of its own.
        if isinstance(error, ImportError) or "'imagecodecs'" in str(error):  # So says tifffile.
            raise ImportError(
                f'{file} needs the extra "images" ({error}); in a checkout of filtra-escnn, run '
                'pip install ".[images]"'
            ) from None
        cause = "not a picture" if isinstance(error, Image.UnidentifiedImageError) else error
        raise ValueError(f"{file} cannot be read ({cause}); save it again, or remove it") from None


def _header(raw: BinaryIO, size: Size | None) -> Header:
    if raw.read(4) in TIFF_SIGNATURES:
        from .tiff import tiff_header

        if header := tiff_header(raw):
            return header
    image = Image.open(raw, formats=FORMATS)
    if size is not None:  # A JPEG decodes far sooner at a fraction of its size.
        image.draft(None, (4 * max(size), 4 * max(size)))
    shape = 1 if image.mode[0] in "1LIF" else 3, image.height, image.width
    return Header(shape, getattr(image, "n_frames", 1), partial(_decoded, image, raw))


def _decoded(image: ImageFile.ImageFile, raw: BinaryIO) -> Picture:
    """Pillow keeps only 8 bits of a colour, so deeper files go to other decoders."""
    raw.seek(0)
    is_plain_grey = image.mode == "I;16" and not image.has_transparency_data
    if image.format == "PNG" and not is_plain_grey and (content := raw.read())[PNG_DEPTH] == 16:
        from imagecodecs import png_decode

        samples = np.atleast_3d(png_decode(content))
        orientation = image.getexif().get(ORIENTATION, 1)
        return shown(samples, 65535, samples.shape[2] in (2, 4), orientation)
    if image.format == "PPM" and _is_deep(image):
        from netpbmfile import NetpbmFile

        netpbm = NetpbmFile(raw)
        frames = netpbm.asarray().reshape(-1, image.height, image.width, netpbm.depth)
        return shown(frames[0], netpbm.maxval)
    return from_pillow(image)


def _is_deep(netpbm: ImageFile.ImageFile) -> bool:
    arguments = netpbm.tile[0][3]  # Those of a decoder that rescales end with the file's white.
    return netpbm.mode == "I" or (isinstance(arguments, tuple) and arguments[-1] > 255)


def from_pillow(image: Image.Image) -> Picture:
    white = 65535 if image.mode.startswith("I;16") else None if image.mode in ("I", "F") else 255
    has_alpha = white == 255 and image.has_transparency_data
    is_grey = white != 255 or image.mode == "L"
    converted = image.convert("RGBA" if has_alpha else image.mode if is_grey else "RGB")
    samples = np.atleast_3d(np.asarray(converted))
    return shown(samples, white, has_alpha, image.getexif().get(ORIENTATION, 1))
