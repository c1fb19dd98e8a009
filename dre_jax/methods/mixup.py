"""Mixup between domains."""

import jax
import jax.numpy as jnp
from jax import Array

from dre_jax import tasks
from dre_jax.core import pairing
from dre_jax.core.specs import cached_factory
from dre_jax.core.types import Aux, Batch, Method, Model, PyTree, Variables
from dre_jax.methods import domain_statistics


def sample_domain_pairs(key: Array, batch: Batch, alpha: float) -> tuple[Array, Array]:
    """Returns partners of equal rank in the next domain of a random cycle, and their `t`."""
    cycle_key, mix_key = jax.random.split(key)
    cycle = jax.random.permutation(cycle_key, batch.num_domains)
    next_domain = jnp.zeros_like(cycle).at[cycle].set(jnp.roll(cycle, -1))[batch.domain]
    membership = domain_statistics.make_membership_matrix(batch)
    ranks = domain_statistics.rank_within_domain(membership)
    # A single domain is its own successor; the offset prevents mixing an example with itself.
    partner_ranks = (ranks + (batch.num_domains == 1)) % jnp.maximum(jnp.sum(membership, -1), 1)[
        next_domain
    ]
    partners = jnp.argmax(
        (next_domain[:, None] == batch.domain) & (partner_ranks[:, None] == ranks), -1
    )
    return partners, pairing.sample_mixing_weights(mix_key, batch.num_domains, alpha)[0][
        batch.domain
    ]


@cached_factory
def mixup(*, alpha: float = 0.2) -> Method:
    """Inter-domain Mixup (Zhang et al., 2018; Yan et al., 2020).

    Domains are paired in a random cycle. A pair's inputs and losses are mixed with one sample of
    `Beta(alpha, alpha)`.
    """

    def loss_fn(
        model: Model, variables: Variables, batch: Batch, state: PyTree, step: Array, key: Array
    ) -> tuple[Array, Aux]:
        del state, step
        pair_key, model_key = jax.random.split(key)
        partners, t = sample_domain_pairs(pair_key, batch, alpha)
        mixed = pairing.mix_pairs(batch.x, batch.x[partners], t)
        outputs, model_state = model.apply(variables, mixed, train=True, key=model_key)
        losses = pairing.mix_pairs(
            tasks.task_loss(outputs, batch.y), tasks.task_loss(outputs, batch.y[partners]), t
        )
        task = jnp.mean(
            domain_statistics.compute_domain_means(
                losses, domain_statistics.make_membership_matrix(batch)
            )
        )
        return task, Aux({"task": task}, model_state)

    return Method(loss_fn)
