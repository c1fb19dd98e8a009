"""A custom method: the task loss with a penalty on large logits.

dre --config=demo:examples/own_method.py
"""

import jax.numpy as jnp
from ml_collections import ConfigDict

import dre_jax as dj
from dre_jax import tasks


@dj.cached_factory  # Equal arguments share one compiled step, and are compared on resume.
def confidence_penalty(weight: float = 0.1) -> dj.Method:
    def loss_fn(model, variables, batch, state, step, key):
        del state, step
        outputs, model_state = model.apply(variables, batch.x, train=True, key=key)
        task_loss = jnp.mean(tasks.task_loss(outputs, batch.y))
        confidence = jnp.mean(outputs**2)
        terms = {"task": task_loss, "confidence": confidence}
        return task_loss + weight * confidence, dj.Aux(terms, model_state)

    return dj.Method(loss_fn)


def get_method(config: ConfigDict) -> dj.Method:
    return confidence_penalty()
