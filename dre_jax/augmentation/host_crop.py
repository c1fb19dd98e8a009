"""Random crops and flips on the host, as pure functions of uniform samples in [0, 1)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

_MIN_AREA, _MAX_ASPECT = 0.7, 4 / 3


class CropWindow(NamedTuple):
    """A crop in pixels of an image of `image_shape = (height, width)`, and its horizontal flip."""

    top: int
    left: int
    height: int
    width: int
    flip: bool
    image_shape: tuple[int, int]


def compute_cached_side(size: int) -> int:
    """Returns the side length at which the smallest crop of an image still has `size` pixels."""
    return math.ceil(size / math.sqrt(_MIN_AREA))


def resize_square(pixels: np.ndarray, size: int) -> np.ndarray:
    """Resizes an image to `size` x `size` by bilinear interpolation."""
    # Images are cached at under 1.2 times `size`, where the linear filter does not alias.
    return cv2.resize(pixels, (size, size), interpolation=cv2.INTER_LINEAR)


def compute_crop_fractions(
    aspect: float, area_sample: float, aspect_sample: float, *, keep_area: bool = True
) -> tuple[float, float]:
    """Returns the `(height, width)` of a random crop, as fractions of the image's.

    The crop has 70 to 100% of the area and an aspect ratio of 3/4 to 4/3. Only crops that fit are
    sampled, where torchvision uses rejection sampling. If the image is so elongated that none
    fits, the range of aspect ratios is relative to that of the image.

    Args:
        aspect: The image's width divided by its height.
        area_sample: The uniform sample that sets the crop's area.
        aspect_sample: The uniform sample that sets the crop's aspect ratio.
        keep_area: If false, an elongated image gets the largest crop of 3/4 or 4/3 instead.
    """
    max_area = min(1, _MAX_ASPECT / aspect, _MAX_ASPECT * aspect)
    if keep_area and max_area < _MIN_AREA:
        aspect = max_area = 1
    min_area = min(_MIN_AREA, max_area)
    # Fewer aspect ratios fit a larger crop, so small areas have a higher density.
    area = max_area - (max_area - min_area) * math.sqrt(area_sample)
    min_aspect, max_aspect = max(1 / _MAX_ASPECT, area * aspect), min(_MAX_ASPECT, aspect / area)
    relative_aspect = min_aspect * (max_aspect / min_aspect) ** aspect_sample / aspect
    return min(math.sqrt(area / relative_aspect), 1), min(math.sqrt(area * relative_aspect), 1)


def compute_crop_window(
    image_shape: Sequence[int],
    aspect: float,
    uniform_samples: Sequence[float],
    *,
    flip: bool = True,
    keep_area: bool = True,
) -> CropWindow:
    """Returns the random crop and flip that five uniform samples determine.

    Args:
        image_shape: The shape of the array to crop, starting with its height and width.
        aspect: The aspect ratio of the original image, which the array need not preserve.
        uniform_samples: Samples for the area, aspect ratio, top, left and flip.
        flip: Whether half of the crops are mirrored.
        keep_area: See `compute_crop_fractions`.
    """
    area_sample, aspect_sample, top_sample, left_sample, flip_sample = uniform_samples
    height_fraction, width_fraction = compute_crop_fractions(
        aspect, area_sample, aspect_sample, keep_area=keep_area
    )
    image_height, image_width = image_shape[:2]
    height = max(round(height_fraction * image_height), 1)
    width = max(round(width_fraction * image_width), 1)
    top = int(top_sample * (image_height - height + 1))
    left = int(left_sample * (image_width - width + 1))
    is_flipped = flip and flip_sample < 0.5
    return CropWindow(top, left, height, width, is_flipped, (image_height, image_width))


def crop_image(pixels: np.ndarray, window: CropWindow, size: int) -> np.ndarray:
    """Applies `window` to an image, and resizes the result to `size` x `size`."""
    top, left, height, width, flip, _ = window
    cropped = resize_square(pixels[top : top + height, left : left + width], size)
    return cv2.flip(cropped, 1) if flip else cropped


def crop_mask(mask: np.ndarray, window: CropWindow, size: int) -> np.ndarray:
    """Applies `window` to a mask of any resolution that covers the whole image.

    Each of the `size` x `size` output pixels takes the value of the mask at its center.
    """
    centers = (np.arange(size) + 0.5) / size
    image_height, image_width = window.image_shape
    rows = (window.top + centers * window.height) * mask.shape[0] / image_height
    columns = (window.left + centers * window.width) * mask.shape[1] / image_width
    cropped = mask.take(rows.astype(int), 0).take(columns.astype(int), 1)
    return cropped[:, ::-1] if window.flip else cropped


def compute_patch_offsets(
    size: int, uniform_samples: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the row and column offsets of a grid patch's cells from its center cell.

    Args:
        size: The side length of a patch. Its center cell has the index `size // 2`.
        uniform_samples: `[N, >= 3]`. If given, each patch is randomly flipped along both axes and
            transposed. Negating the offsets keeps the center cell fixed even if `size` is even.

    Returns:
        Two arrays that broadcast to `[N, size, size]`.
    """
    offsets = np.arange(size) - size // 2
    rows, columns = offsets[None, :, None], offsets[None, None, :]
    if uniform_samples is None:
        return rows, columns
    flip_rows, flip_columns, transpose = uniform_samples.T[:3, :, None, None] < 0.5
    rows, columns = np.where(flip_rows, -rows, rows), np.where(flip_columns, -columns, columns)
    return np.where(transpose, columns, rows), np.where(transpose, rows, columns)


def flip_patch_masks(masks: np.ndarray, uniform_samples: np.ndarray) -> np.ndarray:
    """Flips and transposes masks `[N, size, size]` as `compute_patch_offsets` does their patches.

    Cells that a flip moves into the patch from outside it are false.
    """
    count, size, _ = masks.shape
    rows, columns = compute_patch_offsets(size, uniform_samples)
    padded = np.pad(masks, ((0, 0), (0, 1), (0, 1)))
    return padded[np.arange(count)[:, None, None], rows + size // 2, columns + size // 2]
