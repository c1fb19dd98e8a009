"""The sparseness of maps, and their agreement with an expert's feature importances."""

import chex
import jax.numpy as jnp
import numpy as np
from jax import Array

from dre_jax.core import maps


def sparseness(shown: Array) -> Array:
    """Returns the Gini index of each map's magnitudes: 0 if constant, near 1 for one pixel."""
    chex.assert_shape(shown, (None, None, ...))
    values = jnp.sort(jnp.abs(maps.flatten(shown)), -1)
    count, total = values.shape[-1], jnp.sum(values, -1)
    weights = (2 * jnp.arange(1, count + 1) - count - 1) / count
    return jnp.maximum(jnp.sum(weights * values, -1) / jnp.where(total > 0, total, 1), 0)


def scientific_consistency(attribution: np.ndarray, expert: np.ndarray) -> np.ndarray:
    """Returns the cosine similarity of mean signed attributions `[..., features]` and `expert`."""
    chex.assert_shape(np.asarray(attribution), (..., len(expert)))
    norms = np.linalg.norm(attribution, axis=-1) * np.linalg.norm(expert)
    return attribution @ expert / np.where(norms > 0, norms, 1)
