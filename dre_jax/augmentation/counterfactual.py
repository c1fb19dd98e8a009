"""Counterfactual images: the same foreground on another background."""

import chex
import jax.numpy as jnp
from jax import Array


def erase_foreground(x: Array, masks: Array) -> Array:
    """Fills the foreground of each image with the mean color of its background."""
    chex.assert_equal_shape_prefix([x, masks], 3)
    is_background = ~masks[..., None]
    pixel_count = jnp.sum(is_background, (1, 2), keepdims=True)
    fill = jnp.sum(x * is_background, (1, 2), keepdims=True) / jnp.maximum(pixel_count, 1)
    return jnp.where(is_background, x, fill)


def swap_backgrounds(x: Array, masks: Array, donors: Array, donor_masks: Array) -> Array:
    """Pastes the foreground of each image on the background of its donor image."""
    chex.assert_equal_shape([x, donors])
    return jnp.where(masks[..., None], x, erase_foreground(donors, donor_masks))
