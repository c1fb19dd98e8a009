"""The loss in the code that DRE's authors released, which differs from their paper's."""

import jax
import jax.numpy as jnp
from jax import Array

from dre_jax import explainers, tasks
from dre_jax.core import maps, pairing
from dre_jax.core.specs import cached_factory
from dre_jax.core.types import Aux, Batch, Method, Model, PyTree, Variables
from dre_jax.methods.checks import check_image_classification
from dre_jax.methods.paired_explanations import explain_batches


@cached_factory
def dre_release(
    *, consistency: float = 1.0, sparsity: float = 0.5, mixed_task: float = 0.1, alpha: float = 0.2
) -> Method:
    """DRE as its authors ran it. The terms are those of `dre`, with these differences:

    * The partner is a shuffle within the class: from any domain, and possibly the example itself.
    * No gradient flows through Grad-CAM's channel weights.
    * Sparsity is the mean over columns of a map's column maximum, on clean and mixed maps.
    * Each term is averaged within a class, summed, and divided by the number of all classes.
    """
    explainer = explainers.grad_cam(stop_gradient=True)

    def loss_fn(
        model: Model, variables: Variables, batch: Batch, state: PyTree, step: Array, key: Array
    ) -> tuple[Array, Aux]:
        del state, step
        x, y = batch.x, batch.y
        check_image_classification("dre_release", batch)
        partner_key, mix_key, clean_key, mixed_key = jax.random.split(key, 4)
        partners = pairing.shuffle_within_label(partner_key, y)
        t, _ = pairing.sample_mixing_weights(mix_key, len(x), alpha)
        mixed_x = pairing.mix_pairs(x, x[partners], t)
        clean, mixed = explain_batches(
            explainer, model, variables, (x, mixed_x), (y, y), (clean_key, mixed_key)
        )
        clean_maps, mixed_maps = explainer.scale(clean.maps), explainer.scale(mixed.maps)

        num_classes = tasks.to_class_logits(clean.outputs).shape[-1]
        example_weights = 1 / (num_classes * jnp.sum(y[:, None] == y, -1))
        distances = maps.compute_l1_distance(
            mixed_maps, pairing.mix_pairs(clean_maps, clean_maps[partners], t)
        )
        column_maxima = jnp.mean(jnp.max(clean_maps, 1) + jnp.max(mixed_maps, 1), -1) / 2
        terms = {
            "task": jnp.mean(tasks.task_loss(clean.outputs, y)),
            "consistency": jnp.sum(example_weights * distances),
            "sparsity": jnp.sum(example_weights * column_maxima),
            "mixed_task": jnp.sum(example_weights * tasks.task_loss(mixed.outputs, y)),
        }
        total = (
            terms["task"]
            + consistency * terms["consistency"]
            + sparsity * terms["sparsity"]
            + mixed_task * terms["mixed_task"]
        )
        return total, Aux(terms, clean.state)

    return Method(loss_fn)
