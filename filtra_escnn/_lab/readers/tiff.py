"""Reading a TIFF of any sample type, layout and number of bands."""

import math
from typing import BinaryIO

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPageSeries

from ..hardware import require_room
from .samples import ORIENTATION, Header, Picture, shown
from .sizing import as_floats

# The samples of these are not the colours that show, so Pillow turns them into RGB.
COLOUR_CODES = PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED, PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB
# Only an imagecodecs that needs numpy 2 decodes these.
FAX = COMPRESSION.CCITTRLE, COMPRESSION.CCITTFAX3, COMPRESSION.CCITTFAX4
STACKING = set("TZIQ")  # Time, depth and unnamed pages. Any other axis beside Y and X holds bands.
GDAL_NODATA = 42113


def tiff_header(raw: BinaryIO) -> Header | None:
    tiff = TiffFile(raw, offset=0)
    page, series = tiff.pages.first, tiff.series[0]
    if page.compression in FAX or (page.photometric in COLOUR_CODES and page.bitspersample <= 8):
        return None
    axes, pages = _axes(series), len(tiff.pages)
    if axes.endswith(page.axes) and set(axes.removesuffix(page.axes)) <= STACKING:
        series, axes = TiffPageSeries([page], parent=tiff), page.axes
    else:
        pages = math.prod(n for n, axis in zip(series.shape, axes, strict=True) if axis in STACKING)
    if not {"Y", "X"} <= set(axes) or "Z" in page.axes or series.dtype.kind == "c":
        raise ValueError(f"it is {series.dtype} with the axes {axes}, and not one image")
    height, width = (series.shape[axes.index(axis)] for axis in "YX")
    first = tuple(slice(1 if axis in STACKING else None) for axis in axes)
    bands = np.broadcast_to(0, series.shape)[first].size // (height * width)

    def decode() -> Picture:
        require_room("its pages", series.nbytes, "save each picture in a file of its own")
        samples = np.moveaxis(series.asarray()[first], [axes.index("Y"), axes.index("X")], [0, 1])
        samples = samples.reshape(height, width, bands)
        has_white = samples.dtype.kind in "bu" and page.bitspersample <= 16
        white = 2**page.bitspersample - 1 if has_white else None
        is_weighted = page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,)
        has_alpha = has_white and page.extrasamples == (EXTRASAMPLE.UNASSALPHA,)
        # tifffile and GDAL tag any fourth band as alpha, though it may be infrared or a stain.
        if has_alpha and (tiff.is_shaped or page.is_geotiff or page.bitspersample > 8):
            has_alpha = (samples[:, :, -1] == white).all()
        has_alpha = has_alpha or (has_white and is_weighted)

        samples = as_floats(samples)
        is_filled = _fill(samples[:, :, : bands - has_alpha], page.tags.valueof(GDAL_NODATA))
        if white and page.photometric == PHOTOMETRIC.MINISWHITE:
            samples[:, :, 0] = white - samples[:, :, 0]
        picture = shown(samples, white, has_alpha, page.tags.valueof(ORIENTATION, 1), is_weighted)
        return picture._replace(is_filled=is_filled)

    return Header((bands, height, width), pages, decode)


def _axes(series: TiffPageSeries) -> str:
    """A letter for each. An unnamed array's bands lie on the shorter of its outer axes."""
    axes: str = series.axes.upper()
    if "Y" not in axes:
        axes = axes.replace("H", "Y").replace("W", "X")
    if axes == "QYX":
        return "CYX" if series.shape[0] <= series.shape[2] else "YXC"
    return axes


def _fill(samples: np.ndarray, nodata: str | None) -> bool:
    """Give the samples that are marked as missing their band's mean, and say if there are any."""
    missing = samples == np.finfo(np.float32).min  # The usual mark, which the tag may round.
    if nodata is not None:
        missing |= np.isclose(samples, float(nodata.replace(",", ".")), 1e-7, 0, equal_nan=True)
    if missing.all(axis=(0, 1)).any():
        raise ValueError("one of its bands holds only the value that stands for no data")
    if missing.any():
        np.copyto(samples, samples.mean(axis=(0, 1), dtype=float, where=~missing), where=missing)
    return bool(missing.any())
