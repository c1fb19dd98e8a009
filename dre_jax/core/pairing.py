"""Pairing examples across domains, and mixing the pairs. All shapes are fixed."""

import math

import chex
import jax
import jax.numpy as jnp
from jax import Array

from dre_jax import tasks
from dre_jax.core import maps

REGRESSION_TOLERANCE = 0.5
"""Regression targets match within this many standard deviations of the batch."""

# Closer to 0 or 1 than this, a mixture differs from its parent by less than bfloat16 resolves,
# and the importance weight would amplify rounding.
_MIN_MIXING_WEIGHT = 1 / 256


def find_eligible_partners(labels: Array, domains: Array, *, across_domains: bool = True) -> Array:
    """Returns a Boolean `[N, N]` matrix: whether example `j` may be the partner of example `i`.

    A partner has the same class or, in regression, the nearest target if that is within
    `REGRESSION_TOLERANCE`. It comes from another domain unless `across_domains` is false.
    """
    chex.assert_equal_shape_prefix([labels, domains], 1)
    source_ids = domains if across_domains else jnp.arange(len(labels))
    is_candidate = source_ids[:, None] != source_ids
    if tasks.is_classification(labels):
        return is_candidate & (labels[:, None] == labels)
    values = tasks.take_center(labels).reshape(len(labels))
    distances = jnp.where(is_candidate, jnp.abs(values[:, None] - values), jnp.inf)
    return (distances <= jnp.nanmin(distances, -1, keepdims=True)) & (
        distances <= REGRESSION_TOLERANCE * jnp.nanstd(values)
    )


def sample_partners(key: Array, eligible: Array) -> tuple[Array, Array]:
    """Samples one eligible partner per row. Returns their indices, and which rows have one."""
    uniform_samples = jnp.where(eligible, jax.random.uniform(key, eligible.shape), -1)
    return jnp.argmax(uniform_samples, -1), jnp.any(eligible, -1)


def sample_paired_rows(key: Array, paired: Array, count: int) -> Array:
    """Samples `count` distinct rows, and takes rows without a partner only if it must."""
    return jnp.argsort(jax.random.uniform(key, paired.shape) - paired)[:count]


def shuffle_within_label(key: Array, labels: Array) -> Array:
    """Returns a random permutation that maps each example to one of its class, or to itself."""
    shuffled = jnp.lexsort((jax.random.uniform(key, labels.shape), labels))
    return jnp.zeros_like(shuffled).at[jnp.argsort(labels)].set(shuffled)


def sample_mixing_weights(
    key: Array, count: int, alpha: float, shift: float = 0.0
) -> tuple[Array, Array]:
    """Samples `t ~ Beta(alpha + shift, alpha + shift)` and its importance weights.

    For an `f` that vanishes at 0 and 1, `weight * f(t)` estimates the mean of `f` under
    `Beta(alpha, alpha)`. The weights are unbounded at the ends, so use them on no other `f`.
    """
    t = jax.random.beta(key, alpha + shift, alpha + shift, (count,))
    if shift == 0:
        return t, jnp.ones(count)
    t = jnp.clip(t, _MIN_MIXING_WEIGHT, 1 - _MIN_MIXING_WEIGHT)
    return t, math.exp(_compute_log_beta(alpha + shift) - _compute_log_beta(alpha)) * (
        t * (1 - t)
    ) ** -shift


def _compute_log_beta(alpha: float) -> float:
    return 2 * math.lgamma(alpha) - math.lgamma(2 * alpha)


def mix_pairs(first: Array, second: Array, t: Array) -> Array:
    """Returns `t * first + (1 - t) * second`, with one `t` per example."""
    chex.assert_equal_shape([first, second])
    t = maps.broadcast_per_example(t, first)
    return t * first + (1 - t) * second


def compute_masked_mean(values: Array, weights: Array) -> Array:
    """Returns the mean of `values` where the binary `weights` are set, or zero if none is set."""
    return jnp.sum(values * weights) / jnp.maximum(jnp.sum(weights), 1)
