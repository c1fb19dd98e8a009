"""Variance risk extrapolation."""

import jax.numpy as jnp
from jax import Array

from dre_jax import tasks
from dre_jax.core.specs import cached_factory
from dre_jax.core.types import Aux, Batch, Method, Model, PyTree, Variables
from dre_jax.methods import domain_statistics


@cached_factory
def vrex(*, weight: float = 10.0, anneal_steps: int = 500) -> Method:
    """VREx: the mean of the domain losses + `weight` x their variance (Krueger et al., 2021).

    The weight is 1 for `anneal_steps` steps; then it is `weight`, and the optimizer is reset.
    """

    def loss_fn(
        model: Model, variables: Variables, batch: Batch, state: PyTree, step: Array, key: Array
    ) -> tuple[Array, Aux]:
        del state
        outputs, model_state = model.apply(variables, batch.x, train=True, key=key)
        membership = domain_statistics.make_membership_matrix(batch)
        losses = tasks.task_loss(outputs, batch.y)
        risks = domain_statistics.compute_domain_means(losses, membership)
        task = domain_statistics.average_over_domains(risks, membership)
        variance = domain_statistics.average_over_domains((risks - task) ** 2, membership)
        terms = {"task": task, "penalty": variance}
        total = terms["task"] + jnp.where(step < anneal_steps, 1.0, weight) * terms["penalty"]
        return total, Aux(terms, model_state)

    return Method(loss_fn, restart_step=anneal_steps)
