"""Maps high-bit-depth, signed and float pixels to 8 bits, on one scale for a whole data set."""

from typing import NamedTuple

import cv2
import numpy as np

ValueRange = tuple[float, float]

_WHITE_LEVELS = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
_MIN_NOMINAL_COVERAGE = 0.25
_OUTLIER_SPANS = 2
_NO_DATA_CODES = (-9999, -32768)
_MAX_MAGNITUDE = 1e30
_MIN_GRAY_LEVELS = 4


class RawImage(NamedTuple):
    """The pixels of a file, before they are scaled to 8 bits.

    Attributes:
        values: `[height, width, 1 or 3]`. `uint8` values are final. NaN marks missing data.
        opacity: `[height, width, 1]` in [0, 1], if the file has transparency.
        orientation: The EXIF orientation, which has not been applied.
        page_count: The number of pages or frames, of which `values` is the first.
        band_count: The number of bands, if some were omitted without a choice of `data.bands`.
    """

    values: np.ndarray
    opacity: np.ndarray | None = None
    orientation: int = 1
    page_count: int = 1
    band_count: int = 0


def mask_missing_values(values: np.ndarray) -> np.ndarray:
    """Converts to float32, with NaN for infinities and for the usual no-data codes."""
    is_valid = ~np.isin(values, _NO_DATA_CODES)
    if values.dtype.kind == "f":
        is_valid &= np.abs(values) < np.float32(_MAX_MAGNITUDE)
    return np.where(is_valid, values, np.nan).astype(np.float32, copy=False)


def measure_range(values: np.ndarray) -> ValueRange:
    """Returns the extremes of one float32 image without its hot and dead pixels, or NaNs."""
    is_missing = np.isnan(values)
    if is_missing.all():
        return np.nan, np.nan
    if is_missing.any():
        values = np.where(is_missing, np.median(values[~is_missing]), values)
    # Mirroring keeps a defective corner pixel from dominating its own neighborhood.
    padded = cv2.copyMakeBorder(values, 1, 1, 1, 1, cv2.BORDER_REFLECT_101)
    filtered = cv2.medianBlur(padded, 3)[1:-1, 1:-1]
    values = filtered if filtered.min() < filtered.max() else values
    return float(values.min()), float(values.max())


def fit_range(file_ranges: np.ndarray, *, has_8_bit_files: bool = False) -> ValueRange:
    """Returns the values that become black and white.

    The result is the nominal range of a bit depth, such as `(0, 4095)`, if the data covers a
    quarter of it or must match 8-bit files. Otherwise it is the range that the data covers.

    Args:
        file_ranges: `[N, 2]`, the results of `measure_range`. An extreme that is far outside the
            range of nine tenths of the files is ignored.
    """
    lows, highs = file_ranges[~np.isnan(file_ranges).any(1)].T
    if not len(lows):
        return 0.0, 1.0
    low = float(np.quantile(lows, 0.1, method="higher"))
    high = float(np.quantile(highs, 0.9, method="lower"))
    margin = _OUTLIER_SPANS * (high - low) if high > low else np.inf
    low, high = float(lows[lows >= low - margin].min()), float(highs[highs <= high + margin].max())
    white = next((level for level in _WHITE_LEVELS if high <= level), None)
    if white and low >= 0:
        covers_range = high - low >= _MIN_NOMINAL_COVERAGE * white
        if covers_range or has_8_bit_files or low == high:
            return 0.0, float(white)
    return (low, high) if low < high else (low, low + max(abs(low), 1))


def scale_to_8_bit(values: np.ndarray, value_range: ValueRange) -> np.ndarray:
    """Maps `value_range` linearly to 0 to 255, clips other values, and makes NaN black."""
    low, high = value_range
    fractions = np.clip((values.astype(np.float32, copy=False) - low) / (high - low), 0, 1)
    return np.round(255 * np.nan_to_num(fractions, copy=False)).astype(np.uint8)


def detect_lost_contrast(file_ranges: np.ndarray, value_range: ValueRange) -> np.ndarray:
    """Returns whether each file of `[N, 2]` has structure that `value_range` makes uniform."""
    levels = np.ptp(scale_to_8_bit(file_ranges, value_range), axis=1)
    return (levels < _MIN_GRAY_LEVELS) & (file_ranges[:, 0] < file_ranges[:, 1])


def scale_by_own_maximum(values: np.ndarray) -> np.ndarray:
    """Scales one image by the smallest bit depth that holds its maximum, as format 1 did."""
    levels = (1, 255, 4095, 65535) if values.dtype.kind == "f" else (255, 4095, 65535)
    values = np.nan_to_num(values.astype(np.float32))
    white = next((level for level in levels if values.max() <= level), values.max())
    return np.round(255 * np.maximum(values, 0) / white).astype(np.uint8)
