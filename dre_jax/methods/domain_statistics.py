"""Statistics of a batch by domain, for rows in any order."""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from dre_jax.core.types import Batch


def make_membership_matrix(batch: Batch) -> Array:
    """Returns a `[domains, examples]` matrix that is 1 where the example is in the domain."""
    return jax.nn.one_hot(batch.domain, batch.num_domains, axis=0)


def compute_domain_means(values: Array, membership: Array) -> Array:
    """Returns the mean of `values` for each row of `membership`, or zero for an empty row."""
    chex.assert_shape(membership, (None, len(values)))
    weights = membership / jnp.maximum(jnp.sum(membership, -1, keepdims=True), 1)
    return jnp.matmul(weights, values, precision="highest")


def rank_within_domain(membership: Array) -> Array:
    """Returns each example's zero-based index among the examples of its domain."""
    return jnp.sum((jnp.cumsum(membership, -1) - 1) * membership, 0).astype(jnp.int32)


def average_over_domains(values: Array, membership: Array) -> Array:
    """Returns the mean of one value per domain, over the domains that the batch contains."""
    return jnp.mean(values, where=jnp.any(membership > 0, -1))
