"""Correlation alignment."""

import jax.numpy as jnp
from jax import Array

from dre_jax import tasks
from dre_jax.core.specs import cached_factory
from dre_jax.core.types import Aux, Batch, Method, Model, PyTree, Variables
from dre_jax.methods import domain_statistics


def _compute_moment_distance(features: Array, membership: Array) -> Array:
    """Returns the squared distance of feature means and covariances, averaged over domain pairs."""
    is_present, width = jnp.any(membership > 0, -1), features.shape[-1]
    num_domains = jnp.sum(is_present)
    means = domain_statistics.compute_domain_means(features, membership)
    centered = features - jnp.matmul(membership.T, means, precision="highest")
    # Inner products of covariances follow from the examples' Gram matrix, so no matrix of
    # width x width (four million entries per domain for ResNet-50) is ever formed.
    weights = membership / jnp.maximum(jnp.sum(membership, -1, keepdims=True) - 1, 1)
    gram = jnp.matmul(centered, centered.T, precision="highest")
    products = jnp.einsum("an,nm,bm->ab", weights, gram**2, weights, precision="highest")
    norms = jnp.diag(products)
    distances = jnp.mean((means[:, None] - means) ** 2, -1)
    distances += (norms[:, None] + norms - 2 * products) / width**2
    total = jnp.sum(distances, where=is_present[:, None] & is_present)
    return total / jnp.maximum(num_domains * (num_domains - 1), 1)


@cached_factory
def coral(*, weight: float = 1.0) -> Method:
    """Deep CORAL: the mean domain loss + `weight` x the distance between domains' feature moments.

    The features are the explained layer's, averaged over positions (Sun and Saenko, 2016).
    """

    def loss_fn(
        model: Model, variables: Variables, batch: Batch, state: PyTree, step: Array, key: Array
    ) -> tuple[Array, Aux]:
        del state, step
        activations, model_state, rest = model.split(variables, batch.x, train=True, key=key)
        losses = tasks.task_loss(rest(activations, dropout=True), batch.y)
        spatial_axes = tuple(range(1, activations.ndim - 1))
        features = jnp.mean(activations.astype(losses.dtype), spatial_axes)
        membership = domain_statistics.make_membership_matrix(batch)
        risks = domain_statistics.compute_domain_means(losses, membership)
        terms = {
            "task": domain_statistics.average_over_domains(risks, membership),
            "penalty": _compute_moment_distance(features, membership),
        }
        return terms["task"] + weight * terms["penalty"], Aux(terms, model_state)

    return Method(loss_fn)
