"""Reading a TIFF of any sample type, layout and number of bands."""

from typing import BinaryIO

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPageSeries

from .samples import ORIENTATION, Header, Picture, shown

SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
# The samples of these are not the colours that show, so Pillow turns them into RGB.
COLOUR_CODES = PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED, PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB
# Only an imagecodecs that needs numpy 2 decodes these.
FAX = COMPRESSION.CCITTRLE, COMPRESSION.CCITTFAX3, COMPRESSION.CCITTFAX4


def tiff_header(raw: BinaryIO) -> Header | None:
    if raw.read(4) not in SIGNATURES:
        return None
    tiff = TiffFile(raw, offset=0)
    page, series = tiff.pages.first, tiff.series[0]
    if page.compression in FAX or (page.photometric in COLOUR_CODES and page.bitspersample <= 8):
        return None
    # Bands may be stored as pages: as named channels, or as an array with three axes.
    is_one_image = series.axes in ("CYX", "QYX")
    source = series if is_one_image else TiffPageSeries([page], parent=tiff)
    shape = source.shape
    is_planar = source.axes[0] in "SC" or (source.axes[0] == "Q" and shape[0] <= shape[2])
    if len(shape) > 3 or source.axes[0] == "Z" or source.dtype.kind == "c":
        raise ValueError(f"it is {source.dtype} with the axes {source.axes}, and not one image")

    def decode() -> Picture:
        samples = np.moveaxis(source.asarray(), 0, 2) if is_planar else source.asarray()
        has_white = samples.dtype.kind in "bu" and page.bitspersample <= 16
        white = 2**page.bitspersample - 1 if has_white else None
        samples = np.atleast_3d(samples)
        is_weighted = page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,)
        has_alpha = has_white and (is_weighted or page.extrasamples == (EXTRASAMPLE.UNASSALPHA,))
        if white and page.photometric == PHOTOMETRIC.MINISWHITE:
            samples = samples.astype(int)
            samples[:, :, 0] = white - samples[:, :, 0]
        return shown(samples, white, has_alpha, page.tags.valueof(ORIENTATION, 1), is_weighted)

    height, width, bands = (*shape[1:], shape[0]) if is_planar else (*shape, 1)[:3]
    return Header((bands, height, width), 1 if is_one_image else len(tiff.pages), decode)
