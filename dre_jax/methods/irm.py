"""Invariant risk minimization."""

import jax
import jax.numpy as jnp
from jax import Array

from dre_jax import tasks
from dre_jax.core.errors import UserError
from dre_jax.core.specs import cached_factory
from dre_jax.core.types import Aux, Batch, Method, Model, PyTree, Variables
from dre_jax.methods import domain_statistics


@cached_factory
def irm(*, weight: float = 100.0, anneal_steps: int = 500) -> Method:
    """IRM: the mean domain loss + `weight` x the mean domain penalty (Arjovsky et al., 2019).

    A domain's penalty is the product of two derivatives of its loss with respect to a scale on
    the outputs, one on its even and one on its odd examples. The weight is 1 for `anneal_steps`
    steps; then it is `weight`, and the optimizer is reset, since Adam's moments are stale.
    """

    def loss_fn(
        model: Model, variables: Variables, batch: Batch, state: PyTree, step: Array, key: Array
    ) -> tuple[Array, Aux]:
        del state
        if len(batch.x) < 2 * batch.num_domains:
            raise UserError(
                "irm requires batch_per_domain of at least 2 in each micro-batch and pmap shard, "
                f"got {len(batch.x)} examples of {batch.num_domains} domains."
            )
        outputs, model_state = model.apply(variables, batch.x, train=True, key=key)
        losses, derivatives = jax.jvp(
            lambda scale: tasks.task_loss(scale * outputs, batch.y), (1.0,), (1.0,)
        )
        membership = domain_statistics.make_membership_matrix(batch)
        is_odd = domain_statistics.rank_within_domain(membership) % 2
        penalties = domain_statistics.compute_domain_means(
            derivatives, membership * (1 - is_odd)
        ) * domain_statistics.compute_domain_means(derivatives, membership * is_odd)
        risks = domain_statistics.compute_domain_means(losses, membership)
        terms = {
            "task": domain_statistics.average_over_domains(risks, membership),
            "penalty": domain_statistics.average_over_domains(penalties, membership),
        }
        total = terms["task"] + jnp.where(step < anneal_steps, 1.0, weight) * terms["penalty"]
        return total, Aux(terms, model_state)

    return Method(loss_fn, restart_step=anneal_steps)
