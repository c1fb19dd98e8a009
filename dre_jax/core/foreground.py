"""Foreground scores on a grid of patch tokens. A score above 1 marks the foreground."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dre_jax.core import maps

_ATTENTION_PERCENTILE = 90
_SIMILARITY_TEMPERATURE, _DIFFUSION_STEPS = 0.1, 4
_BOX_TAIL, _BOX_MARGIN, _MIN_BOX_SIDE = 0.02, 0.04, 0.3


def score_attention(attention: Array, tokens: Array) -> Array:
    """Returns scores `[N, h, w]` from the class-token attention of a self-supervised ViT.

    The attention is clipped, since a few background tokens receive most of it. It then diffuses
    between similar patches, which completes the object and suppresses isolated patches.
    """
    chex.assert_equal_shape_prefix([attention, tokens], 3)
    values = maps.flatten(attention)
    values = jnp.minimum(values, jnp.percentile(values, _ATTENTION_PERCENTILE, -1, keepdims=True))
    directions = tokens.reshape(*values.shape, -1)
    directions /= jnp.linalg.norm(directions, axis=-1, keepdims=True)
    similarities = directions @ directions.mT / _SIMILARITY_TEMPERATURE
    transitions = jax.nn.softmax(similarities)
    for _ in range(_DIFFUSION_STEPS):
        values = jnp.einsum("nij,nj->ni", transitions, values)
    return 2 * maps.scale_min_max(values).reshape(attention.shape)


def score_masks(masks: Array | np.ndarray, grid_shape: tuple[int, ...]) -> Array:
    """Returns scores `[N, h, w]` for Boolean masks: twice the covered fraction of each patch."""
    return 2 * jax.image.resize(masks.astype(jnp.float32), (len(masks), *grid_shape), "linear")


def score_tokens[AnyArray: (Array, np.ndarray)](tokens: AnyArray, head: AnyArray) -> AnyArray:
    """Returns scores `[N, h, w]` from a linear head `[C + 1]`, whose last entry is the bias."""
    return tokens @ head[:-1] + head[-1]


def make_pooling_weights(scores: Array) -> Array:
    """Returns weights that sum to 1 over the foreground, or over all patches if it is empty."""
    weights = jnp.clip(2 * scores - 1.5, 0, 1) + 1e-6
    return weights / jnp.sum(weights, (1, 2), keepdims=True)


def find_boxes(scores: Array) -> tuple[Array, Array]:
    """Returns the corner and the size of each foreground, as `(row, column)` fractions.

    The box excludes a small tail of the foreground on each side, so a stray patch has no effect.
    """
    weights = make_pooling_weights(scores)

    def find_interval(marginal: Array) -> Array:
        cumulative = jnp.pad(jnp.cumsum(marginal), (1, 0))
        edges = jnp.linspace(0, 1, len(cumulative))
        return jnp.interp(jnp.array([_BOX_TAIL, 1 - _BOX_TAIL]), cumulative, edges)

    intervals = [jax.vmap(find_interval)(jnp.sum(weights, axis)) for axis in (2, 1)]
    start, stop = jnp.unstack(jnp.stack(intervals, 1), axis=-1)
    size = jnp.clip(stop - start + 2 * _BOX_MARGIN, _MIN_BOX_SIDE, 1)
    return jnp.clip((start + stop - size) / 2, 0, 1 - size), size


def find_background_tokens(scores: Array, count: int) -> Array:
    """Returns the indices `[N, count]` of the patches that are farthest from the foreground."""
    coordinates = jnp.indices(scores.shape[1:]).reshape(2, -1).T
    squared_distances = jnp.sum((coordinates[:, None] - coordinates) ** 2, -1)
    values = maps.flatten(scores)
    distances = jnp.min(jnp.where(values[:, None] > 1, squared_distances, values[0].size * 2), -1)
    return jax.lax.top_k(distances - values / 2, count)[1]  # A lower score breaks a tie.
