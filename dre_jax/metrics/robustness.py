"""Robustness: how maps change with the input or with the model's weights."""

import chex
import jax.numpy as jnp
from jax import Array
from jax.scipy.stats import rankdata

from dre_jax.core import maps, pairing


def consistency(first: Array, second: Array, of_mixture: Array, t: Array) -> Array:
    """Returns DEC: the mean L1 distance between `of_mixture` and two scaled maps mixed by `t`."""
    chex.assert_equal_shape([first, second, of_mixture])
    chex.assert_is_broadcastable(t.shape, first.shape[:1])
    return maps.compute_l1_distance(of_mixture, pairing.mix_pairs(first, second, t))


def relative_change(original: Array, changed: Array) -> Array:
    """Returns `|changed - original| / |original|`, whose maximum over noise is max-sensitivity."""
    chex.assert_equal_shape([original, changed])
    norm = jnp.linalg.norm(maps.flatten(original), axis=-1)
    return jnp.linalg.norm(maps.flatten(changed - original), axis=-1) / jnp.where(norm > 0, norm, 1)


def rank_correlation(first: Array, second: Array) -> Array:
    """Returns Spearman's correlation of each pair of maps; zero if either is constant."""
    chex.assert_equal_shape([first, second])
    a, b = (rankdata(maps.flatten(shown), axis=-1) for shown in (first, second))
    mean_rank = (a.shape[-1] + 1) / 2
    return jnp.mean(maps.scale_unit_rms(a - mean_rank) * maps.scale_unit_rms(b - mean_rank), -1)
