"""Localisation: the overlap of maps with ground-truth masks. An empty mask scores zero."""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from dre_jax.core import maps


def energy_in_mask(shown: Array, masks: Array) -> Array:
    """Returns the fraction of each map's positive attribution inside the mask; 0 if it has none."""
    chex.assert_equal_shape([shown, masks])
    positive = maps.flatten(jax.nn.relu(shown))
    total = jnp.sum(positive, -1)
    return jnp.sum(positive * maps.flatten(masks), -1) / jnp.where(total > 0, total, 1)


def iou(key: Array, shown: Array, masks: Array) -> Array:
    """Returns the intersection over union of each mask of `k` pixels and the map's top `k`."""
    chex.assert_equal_shape([shown, masks])
    flat_masks = maps.flatten(masks)
    mask_size = jnp.sum(flat_masks, -1)
    intersection = jnp.sum(
        flat_masks & (maps.flatten(maps.rank_pixels(key, shown)) < mask_size[:, None]), -1
    )
    return intersection / jnp.maximum(2 * mask_size - intersection, 1)


def pointing_game(shown: Array, masks: Array) -> Array:
    """Returns the fraction of each map's maxima inside the mask: 0 or 1 without ties."""
    chex.assert_equal_shape([shown, masks])
    values = maps.flatten(shown)
    is_maximum = values == jnp.max(values, -1, keepdims=True)
    return jnp.sum(is_maximum & maps.flatten(masks), -1) / jnp.maximum(jnp.sum(is_maximum, -1), 1)
