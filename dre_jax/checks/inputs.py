"""Checks of an input array's dtype, layout and range that need no model."""

import numpy as np
from numpy.typing import ArrayLike

from dre_jax.core.errors import UserError

MIN_UNSCALED_MEAN = 10
"""Pixels with a larger mean are on an integer scale, and not standardized."""

_MAX_IMAGE_CHANNELS = 4
_MIN_IMAGE_SIDE = 8
# Resampling and additive noise move valid pixels slightly out of [0, 1].
_PIXEL_TOLERANCE = 0.5
_MAX_OUTLIER_FRACTION = 0.01
_SAMPLE_SIZE = 16


def to_model_input(x: ArrayLike, name: str = "x") -> np.ndarray:
    """Converts `x` to finite float32 values, unless it contains `uint8` images."""
    try:
        x = np.asarray(x)
        if x.dtype == np.uint8 and x.ndim > 2:
            return x
        values = x.astype(
            np.float32, casting="unsafe" if x.dtype == object else "same_kind", copy=False
        )
    except (TypeError, ValueError) as error:
        raise UserError(f"{name} must be an array of real numbers: {error}") from error
    if x.dtype.kind in "iu" and x.ndim == 4 and x.max(initial=0) > 1:
        raise UserError(
            f"Integer images must be uint8, from 0 to 255, got {name} of dtype {x.dtype} with the "
            f"maximum {x.max()}. Convert them to uint8, or scale them to floats in [0, 1]."
        )
    if not np.isfinite([values.min(initial=0), values.max(initial=0)]).all():
        non_finite_count = np.count_nonzero(~np.isfinite(values))
        raise UserError(f"{name} must be finite, got {non_finite_count} NaN or infinite values.")
    return values


def choose_sample_indices(count: int, sample_size: int = _SAMPLE_SIZE) -> np.ndarray:
    """Returns up to `sample_size` evenly spaced indices below `count`."""
    return np.linspace(0, count - 1, min(count, sample_size), dtype=int)


def is_image_shape(shape: tuple[int, ...]) -> bool:
    """Returns whether `shape` is that of a batch of grayscale or RGB images."""
    return len(shape) == 4 and shape[-1] in (1, 3)


def check_batch_rank(x: np.ndarray) -> None:
    """Raises `UserError` unless `x` has a nonempty example axis and at least one other axis."""
    if x.ndim < 2:
        raise UserError(f"x must have an example axis and a feature axis, got {x.shape}.")
    if not len(x):
        raise UserError(f"x must have at least one example, got shape {x.shape}.")


def describe_missing_axis(x: np.ndarray) -> str:
    """Returns the error message for images of a rank other than 4."""
    return (
        f"Images must have the shape [N, H, W, C], got examples of shape {x.shape[1:]}. Add the "
        "batch axis with x[None], or the channel axis with x[..., None]."
    )


def check_layout(x: np.ndarray) -> None:
    """Raises `UserError` if `x` holds images with their channels first, or without an axis."""
    if x.ndim == 4:
        channels, *sides = x.shape[1:]
        # A single long row, `[N, 1, T, C]`, is a valid layout for a time series.
        has_channel_axis = channels in (3, 4) or (channels == 1 and max(sides) <= 4 * min(sides))
        if has_channel_axis and min(sides) > max(channels, _MAX_IMAGE_CHANNELS):
            raise UserError(
                f"x must have its channels last, [N, H, W, C], got examples of shape {x.shape[1:]}"
                ", which have their channels first. Use x.transpose(0, 2, 3, 1)."
            )
    elif x.ndim == 3:  # Other arrays of this rank are sequences, `[N, T, C]`.
        is_square = x.shape[1] == x.shape[2] >= _MIN_IMAGE_SIDE
        has_byte_pixels = x.dtype == np.uint8 and x.max() > 1
        if has_byte_pixels or (is_square and x.min() >= 0):
            raise UserError(describe_missing_axis(x))


def check_pixel_scale(x: np.ndarray) -> None:
    """Raises `UserError` if `x` holds float images on an integer scale, such as 0 to 255.

    Standardized values have both signs and a mean near zero, so they pass at any magnitude.
    """
    if (
        x.dtype == np.uint8
        or not is_image_shape(x.shape)
        or (maximum := x.max()) <= 1 + _PIXEL_TOLERANCE
    ):
        return
    if x.min() >= 0 or x.mean() > MIN_UNSCALED_MEAN:
        raise UserError(
            f"Float images must be in [0, 1], got x in [{x.min():.4g}, {maximum:.4g}]. Divide "
            "pixels from 0 to 255 by 255, and others by the maximum of their scale."
        )


def is_normalized(x: np.ndarray) -> bool:
    """Returns whether `x` holds float images that were shifted and scaled out of [0, 1]."""
    if x.dtype == np.uint8 or not is_image_shape(x.shape):
        return False
    return bool(np.mean(np.abs(x - 0.5) > 0.5 + _PIXEL_TOLERANCE) > _MAX_OUTLIER_FRACTION)
