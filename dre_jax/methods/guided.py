"""Model guidance with the energy loss."""

import jax.numpy as jnp
from jax import Array

from dre_jax import explainers, metrics, tasks
from dre_jax.core import pairing
from dre_jax.core.specs import cached_factory
from dre_jax.core.types import Aux, Batch, Explainer, Method, Model, PyTree, Variables
from dre_jax.methods.checks import check_image_classification, require_masks


@cached_factory
def guided(explainer: Explainer | None = None, *, weight: float = 1.0) -> Method:
    """The task loss + `weight` x the fraction of the label's positive map outside the mask.

    Args:
        explainer: By default, Grad-CAM.

    Returns:
        A `Method` that reads `batch.mask`. An example with an empty mask adds only its task loss.

    References:
        Rao et al., "Studying how to efficiently and effectively guide models with explanations",
        ICCV 2023.
    """
    attribution = explainer or explainers.grad_cam()

    def loss_fn(
        model: Model, variables: Variables, batch: Batch, state: PyTree, step: Array, key: Array
    ) -> tuple[Array, Aux]:
        del state, step
        check_image_classification("guided", batch)
        masks, has_mask = require_masks("guided", batch)
        explanation = attribution.attribute(model, variables, batch.x, batch.y, train=True, key=key)
        energies = metrics.energy_in_mask(attribution.show(explanation.maps, batch.x.shape), masks)
        terms = {
            "task": jnp.mean(tasks.task_loss(explanation.outputs, batch.y)),
            "penalty": pairing.compute_masked_mean(1 - energies, has_mask),
        }
        return terms["task"] + weight * terms["penalty"], Aux(terms, explanation.state)

    return Method(loss_fn, needs_masks=True)
