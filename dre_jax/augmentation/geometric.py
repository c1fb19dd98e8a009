"""Random crops and flips on the device."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


class Windows(NamedTuple):
    """One crop per image, as `(row, column)` fractions of its sides, and whether to flip it."""

    corner: Array
    size: Array
    flip: Array


def sample_windows(key: Array, count: int) -> Windows:
    """Samples windows of 8 to 100% of the area, at an aspect ratio of 3/4 to 4/3."""
    area, aspect, flip, *corner = jax.random.uniform(key, (5, count))
    stretch = jnp.exp(math.log(4 / 3) * (aspect - 0.5))
    size = jnp.sqrt(0.08 + 0.92 * area)[:, None] * jnp.stack([1 / stretch, stretch], -1)
    size = jnp.minimum(size, 1)
    return Windows(jnp.stack(corner, -1) * (1 - size), size, flip < 0.5)


@jax.vmap
def crop_windows(image: Array, window: Windows) -> Array:
    """Resizes each window to the size of its image. Applies to images, maps and float masks."""
    shift = -window.corner * jnp.array(image.shape[:2]) / window.size
    view = jax.image.scale_and_translate(
        image, image.shape, (0, 1), 1 / window.size, shift, "bilinear", antialias=False
    )
    return jnp.where(window.flip, view[:, ::-1], view)
