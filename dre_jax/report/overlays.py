"""Blends a heatmap with its image, without matplotlib, which is slow to import."""

import functools

import cv2
import numpy as np

from dre_jax.checks import inputs
from dre_jax.core.errors import UserError

_MAX_LEVEL = 255
_NEGATIVE_COLOR = (0, 170, 255)


def to_rgb(image: np.ndarray) -> np.ndarray:
    """Converts a grayscale or RGB image, of `uint8` or of floats in [0, 1], to RGB `uint8`.

    An image that was normalized out of that range is rescaled to it.
    """
    batch = inputs.to_model_input(np.atleast_3d(image)[None], "image")
    inputs.check_layout(batch)
    if not inputs.is_image_shape(batch.shape):
        raise UserError(f"An image must have the shape [H, W, 1 or 3], got {np.shape(image)}.")
    inputs.check_pixel_scale(batch)
    if inputs.is_normalized(batch):
        batch = (batch - batch.min()) / (np.ptp(batch) or 1)
    pixels = batch if batch.dtype == np.uint8 else (255 * np.clip(batch, 0, 1)).astype(np.uint8)
    return np.broadcast_to(pixels[0], (*pixels.shape[1:3], 3))


@functools.cache
def _make_color_table() -> np.ndarray:
    """Returns the blended RGB colors, indexed by `256 * (_MAX_LEVEL + signed_level) + gray`."""
    levels = np.arange(-_MAX_LEVEL, _MAX_LEVEL + 1)[:, None]
    colormap_indices = (38 + 0.8 * np.maximum(levels, 0)).astype(np.uint8)
    colors = cv2.applyColorMap(colormap_indices, cv2.COLORMAP_INFERNO)[:, 0, ::-1].astype(float)
    colors += np.maximum(-levels, 0) / _MAX_LEVEL * (_NEGATIVE_COLOR - colors)
    opacity = (0.35 + 0.45 * np.abs(levels) / _MAX_LEVEL)[:, None]
    blended = opacity * colors[:, None] + (1 - opacity) * np.arange(256)[:, None]
    return blended.astype(np.uint8).reshape(-1, 3)


def overlay(image: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """Blends the grayscale image with a heatmap: yellow for positive values, blue for negative.

    A constant map is drawn as zero.
    """
    gray = cv2.cvtColor(np.ascontiguousarray(to_rgb(image)), cv2.COLOR_RGB2GRAY)
    values = np.nan_to_num(np.asarray(shown, np.float32), posinf=0, neginf=0)
    if values.ndim < 2 or values.shape[2:] not in ((), (1,)):
        raise UserError(f"A map must have the shape [H, W], got {values.shape}. Omit raw=True.")
    # Clip outliers, which would otherwise dominate the color scale of a gradient map.
    upper_limit = np.percentile(np.abs(values), 99.5) or np.abs(values).max()
    values = np.clip(values / upper_limit, -1, 1) if np.ptp(values) > 0 else 0 * values

    def resize_positive_part(values: np.ndarray) -> np.ndarray:
        levels = (_MAX_LEVEL * np.maximum(values, 0)).astype(np.uint8)
        return cv2.resize(levels, gray.shape[::-1], interpolation=cv2.INTER_LINEAR).astype(np.intp)

    levels = resize_positive_part(values)
    if values.min() < 0:
        levels -= resize_positive_part(-values)
    return _make_color_table().take(256 * (_MAX_LEVEL + levels) + gray, 0)
