"""Empirical risk minimization."""

import jax.numpy as jnp
from jax import Array

from dre_jax import tasks
from dre_jax.core.specs import cached_factory
from dre_jax.core.types import Aux, Batch, Method, Model, PyTree, Variables


@cached_factory
def erm() -> Method:
    """The mean task loss over all examples, whatever their domain."""

    def loss_fn(
        model: Model, variables: Variables, batch: Batch, state: PyTree, step: Array, key: Array
    ) -> tuple[Array, Aux]:
        del state, step
        outputs, model_state = model.apply(variables, batch.x, train=True, key=key)
        task = jnp.mean(tasks.task_loss(outputs, batch.y))
        return task, Aux({"task": task}, model_state)

    return Method(loss_fn)
