"""Reads TIFF files of any depth and number of bands. Importing this module loads tifffile."""

import io

import numpy as np
import tifffile
from PIL import Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from dre_jax.core.errors import UserError
from dre_jax.data.images.intensity import RawImage

_BAND_PHOTOMETRICS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)


def _read_bands(page: tifffile.TiffPage) -> np.ndarray:
    """Returns `[height, width, bands]`, for both interleaved and planar storage."""
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    return np.moveaxis(planes, 0, -1).reshape(*planes.shape[1:3], -1)


def _find_opacity(page: tifffile.TiffPage, values: np.ndarray, opaque: float) -> np.ndarray | None:
    """Returns the last band as opacity, if it is transparency and not a measurement.

    GDAL and tifffile declare any fourth band as unassociated alpha unless told otherwise, so that
    declaration counts only if most visible pixels are fully opaque.
    """
    if not page.extrasamples or page.extrasamples[-1] == EXTRASAMPLE.UNSPECIFIED:
        return None
    alpha = values[..., -1:]
    is_mostly_opaque = 2 * np.count_nonzero(alpha == opaque) >= np.count_nonzero(alpha)
    if page.extrasamples[-1] == EXTRASAMPLE.ASSOCALPHA or is_mostly_opaque:
        return np.clip(alpha / np.float32(opaque), 0, 1)
    return None


def _select_bands(values: np.ndarray, bands: tuple[int, ...]) -> np.ndarray:
    band_count = values.shape[-1]
    if bands and band_count > 1:
        if max(bands) > band_count:
            raise UserError(f"it has {band_count} bands, but data.bands includes {max(bands)}")
        return values[..., np.array(bands) - 1]
    return values[..., [0, 1, 1]] if band_count == 2 else values[..., :3]


def read_tiff(content: bytes, bands: tuple[int, ...]) -> RawImage | None:
    """Reads the first page, or returns `None` for palette, CMYK, YCbCr and bilevel files.

    Args:
        bands: The bands to read, counted from 1. They index the pages of a single-band file.
    """
    with tifffile.TiffFile(io.BytesIO(content)) as file:
        page = file.pages.first
        if page.photometric not in _BAND_PHOTOMETRICS or page.bitspersample < 8:
            return None
        if page.imagelength * page.imagewidth > 2 * (Image.MAX_IMAGE_PIXELS or np.inf):
            raise Image.DecompressionBombError
        # Thumbnails and pyramid levels have other shapes, and are not counted.
        pages = [other.aspage() for other in file.pages if other.shape == page.shape]
        has_band_pages = bool(bands) and page.samplesperpixel == 1
        values = np.concatenate([_read_bands(p) for p in (pages if has_band_pages else [page])], -1)
        orientation = int(page.tags.valueof("Orientation", 1))
        no_data = page.tags.valueof("GDAL_NODATA")
    white = 1 if values.dtype.kind == "f" else 2**page.bitspersample - 1
    opacity = None if values.shape[-1] in bands else _find_opacity(page, values, white)
    if opacity is not None:
        values = values[..., :-1]
        if page.extrasamples[-1] == EXTRASAMPLE.ASSOCALPHA:
            colors = np.minimum(values / np.maximum(opacity, 1e-6), white)
            values = (colors if white == 1 else np.round(colors)).astype(values.dtype)
    band_count = values.shape[-1] if values.shape[-1] > 3 and not bands else 0
    values = _select_bands(values, bands)
    if no_data is not None and values.dtype != np.uint8:
        values = np.where(values == float(no_data), np.nan, values)
    if page.photometric == PHOTOMETRIC.MINISWHITE and page.sampleformat == 1:
        values = white - values
    return RawImage(values, opacity, orientation, 1 if has_band_pages else len(pages), band_count)
