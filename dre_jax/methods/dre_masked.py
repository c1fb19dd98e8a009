"""DRE's consistency between an image and the same object on another background."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from dre_jax import explainers, tasks
from dre_jax.augmentation.counterfactual import swap_backgrounds
from dre_jax.core import maps, pairing
from dre_jax.core.errors import UserError, check_at_least
from dre_jax.core.specs import cached_factory
from dre_jax.core.types import Aux, Batch, Explainer, Method, Model, PyTree, Variables
from dre_jax.methods.checks import check_image_classification, require_masks
from dre_jax.methods.paired_explanations import explain_batches


@cached_factory
def dre_masked(
    explainer: Explainer | None = None,
    *,
    consistency: float = 1.0,
    map_consistency: float = 1.0,
    counterfactual_task: float = 1.0,
    background_offset: bool = True,
    counterfactual_share: float = 0.5,
) -> Method:
    """Masked DRE: outputs and maps must not change when the background does.

    With `x'` the foreground of `x` on the background of another example, and `b(x)` the
    log-probabilities of a classifier that sees only the background:

        loss = task(f(x) + b(x)) + counterfactual_task * task(f(x'))
               + consistency * variance over classes of (f(x) - f(x'))
               + map_consistency * mean|g(x) - g(x')|

    It needs neither group labels nor several domains. `dj.fit` supplies the masks and `b`.

    Example:
        >>> method = dj.dre_masked(consistency=3.0)

    Args:
        explainer: The explainer `g`. By default, Grad-CAM.
        background_offset: Whether to add `b(x)`, so that the examples which their background
            already explains contribute little to the gradient.
        counterfactual_share: The number of counterfactuals, as a fraction of the batch.

    Returns:
        A `Method` that reads `batch.mask` and, if it is set, `batch.logit_offset`.
    """
    if not 0 < counterfactual_share <= 1:
        raise UserError(f"counterfactual_share must be in (0, 1], got {counterfactual_share}.")
    check_at_least(0, consistency=consistency, map_consistency=map_consistency)
    attribution = explainer or explainers.grad_cam()

    def loss_fn(
        model: Model, variables: Variables, batch: Batch, state: PyTree, step: Array, key: Array
    ) -> tuple[Array, Aux]:
        del state, step
        check_image_classification("dre_masked", batch)
        x, y = jnp.asarray(batch.x), jnp.asarray(batch.y)
        masks, has_mask = require_masks("dre_masked", batch)
        donor_key, order_key, model_key = jax.random.split(key, 3)
        is_eligible = has_mask[:, None] & has_mask & ~jnp.eye(len(x), dtype=bool)
        donors, paired = pairing.sample_partners(donor_key, is_eligible)
        rows = pairing.sample_paired_rows(
            order_key, paired, math.ceil(counterfactual_share * len(x))
        )
        swapped_x = swap_backgrounds(x[rows], masks[rows], x[donors[rows]], masks[donors[rows]])
        original, swapped = explain_batches(
            attribution, model, variables, (x, swapped_x), (y, y[rows]), (model_key, model_key)
        )
        logits, swapped_logits = (tasks.to_class_logits(e.outputs) for e in (original, swapped))
        offset = 0 if batch.logit_offset is None or not background_offset else batch.logit_offset
        pair_terms = {
            "counterfactual_task": tasks.task_loss(swapped_logits, y[rows]),
            "consistency": jnp.var(logits[rows] - swapped_logits, -1),
            "map_consistency": maps.compute_l1_distance(
                attribution.scale(swapped.maps), attribution.scale(original.maps[rows])
            ),
        }
        terms = {k: pairing.compute_masked_mean(v, paired[rows]) for k, v in pair_terms.items()}
        terms["task"] = jnp.mean(tasks.task_loss(logits + offset, y))
        total = (
            terms["task"]
            + counterfactual_task * terms["counterfactual_task"]
            + consistency * terms["consistency"]
            + map_consistency * terms["map_consistency"]
        )
        return total, Aux(terms, original.state)

    return Method(loss_fn, needs_masks=True, needs_logit_offsets=background_offset)
