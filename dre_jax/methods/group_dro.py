"""Group distributionally robust optimization."""

import jax
import jax.numpy as jnp
from jax import Array

from dre_jax import tasks
from dre_jax.core.errors import lookup_choice
from dre_jax.core.specs import cached_factory
from dre_jax.core.types import Aux, Batch, Method, Model, PyTree, Variables
from dre_jax.methods import domain_statistics


@cached_factory
def group_dro(*, eta: float = 0.01, groups: str = "domain") -> Method:
    """GroupDRO: a sum of domain losses that upweights the largest (Sagawa et al., 2020).

    At each step, a domain's weight is multiplied by `exp(eta * its loss)`, and all are
    renormalized. The state holds their logarithms, which cannot underflow in a long run.

    Args:
        groups: What the weights belong to: each `"domain"`, or each `"group"` of class x domain.
            With `make_step`, the groups are whatever `Batch.domain` indexes.
    """
    lookup_choice("groups", groups, dict.fromkeys(("domain", "group")))

    def init_fn(num_domains: int) -> Array:
        return jax.nn.log_softmax(jnp.zeros(num_domains))

    def loss_fn(
        model: Model, variables: Variables, batch: Batch, state: PyTree, step: Array, key: Array
    ) -> tuple[Array, Aux]:
        del step
        outputs, model_state = model.apply(variables, batch.x, train=True, key=key)
        risks = domain_statistics.compute_domain_means(
            tasks.task_loss(outputs, batch.y), domain_statistics.make_membership_matrix(batch)
        )
        log_weights = jax.nn.log_softmax(state + eta * jax.lax.stop_gradient(risks))
        weights = jnp.exp(log_weights)
        terms = {"task": jnp.mean(risks), "top_weight": jnp.max(weights)}
        return jnp.sum(weights * risks), Aux(terms, model_state, log_weights)

    return Method(loss_fn, init_fn, grouping=groups)
