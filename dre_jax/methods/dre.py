"""Distributionally robust explanations."""

import math

import jax
import jax.numpy as jnp
import optax
from jax import Array

from dre_jax import explainers, tasks
from dre_jax.core import maps, pairing
from dre_jax.core.errors import UserError, check_at_least, lookup_choice
from dre_jax.core.specs import cached_factory
from dre_jax.core.types import Aux, Batch, Explainer, Method, Model, PyTree, Variables
from dre_jax.methods.paired_explanations import explain_batches

_DISTANCES = {"l1": maps.compute_l1_distance, "kl": maps.compute_kl_distance}


@cached_factory
def dre(
    explainer: Explainer | None = None,
    *,
    consistency: float = 1.0,
    sparsity: float = 0.5,
    mixed_task: float = 0.1,
    alpha: float = 0.2,
    distance: str = "l1",
    scale_maps: bool = True,
    mixed_share: float = 0.5,
    shift: float = 0.8,
    warmup_steps: int = 0,
) -> Method:
    """DRE: the map of a mixture must be the mixture of the maps (Li et al., CVPR 2023).

    For a pair `(x, x')` with the same label from different domains, and `t ~ Beta(alpha, alpha)`:

        loss = task(x) + consistency * distance(g(t x + (1 - t) x'), t g(x) + (1 - t) g(x'))
                       + sparsity * mean|g(x)| + mixed_task * task(t x + (1 - t) x')

    The loss is differentiated through the explainer `g`. `sparsity=0` and `consistency=0` are the
    paper's two ablations; `mixed_task=0, scale_maps=False` is its Equation 5 exactly.

    Example:
        >>> method = dj.dre(dj.grad_cam("layer3"), sparsity=1.0)

    Args:
        explainer: By default, Grad-CAM to classify images and the input gradient otherwise.
        distance: `"l1"` or `"kl"`.
        scale_maps: Whether each map is scaled first. If not, the loss can be lowered by letting
            all maps shrink to nothing.
        mixed_share: The number of mixtures, as a fraction of the batch.
        shift: `t` comes from `Beta(alpha + shift, alpha + shift)`, away from the ends where the
            term is zero anyway, and weighted to keep the mean. Ignored unless the model is
            `repeatable`, since the term then does not vanish at the ends.
        warmup_steps: The regularizers grow linearly to their weights over this many steps.

    Returns:
        A `Method` that logs `task`, `consistency`, `sparsity`, `mixed_task` and `paired`.
    """
    distance_fn = lookup_choice("distance", distance, _DISTANCES)
    if not 0 < mixed_share <= 1:
        raise UserError(f"mixed_share must be in (0, 1], got {mixed_share}.")
    if not alpha > 0:
        raise UserError(f"alpha must be positive, got {alpha}.")
    check_at_least(0, shift=shift, warmup_steps=warmup_steps)
    warmup_schedule = optax.linear_schedule(0.0, 1.0, warmup_steps + 1)

    def loss_fn(
        model: Model, variables: Variables, batch: Batch, state: PyTree, step: Array, key: Array
    ) -> tuple[Array, Aux]:
        del state
        partner_key, order_key, mix_key, model_key = jax.random.split(key, 4)
        x, y = batch.x, batch.y
        attribution = explainer or explainers.get_default_explainer(
            x.shape, tasks.is_classification(y)
        )
        scale_fn = attribution.scale if scale_maps else lambda raw: raw

        eligible = pairing.find_eligible_partners(
            y, batch.domain, across_domains=batch.num_domains > 1
        )
        partners, paired = pairing.sample_partners(partner_key, eligible)
        first = pairing.sample_paired_rows(order_key, paired, math.ceil(mixed_share * len(x)))
        second = partners[first]
        t, importance = pairing.sample_mixing_weights(
            mix_key, len(first), alpha, shift if model.repeatable else 0.0
        )

        def mix_rows(values: Array) -> Array:
            return pairing.mix_pairs(values[first], values[second], t)

        clean, mixed = explain_batches(
            attribution, model, variables, (x, mix_rows(x)), (y, y[first]), (model_key, model_key)
        )
        clean_maps, losses = scale_fn(clean.maps), tasks.task_loss(clean.outputs, y)

        distances = importance * distance_fn(scale_fn(mixed.maps), mix_rows(clean_maps))
        # Only the excess over the parents' losses vanishes at the ends, so only it is weighted.
        first_losses, second_losses = (
            tasks.task_loss(mixed.outputs, y[rows]) for rows in (first, second)
        )
        excess = pairing.mix_pairs(first_losses, second_losses, t) - mix_rows(losses)
        terms = {
            "task": jnp.mean(losses),
            "consistency": pairing.compute_masked_mean(distances, paired[first]),
            "sparsity": pairing.compute_masked_mean(
                jnp.mean(jnp.abs(maps.flatten(clean_maps)), -1), paired
            ),
            "mixed_task": pairing.compute_masked_mean(
                mix_rows(losses) + importance * excess, paired[first]
            ),
            "paired": jnp.mean(paired),
        }
        regularization = (
            consistency * terms["consistency"]
            + sparsity * terms["sparsity"]
            + mixed_task * terms["mixed_task"]
        )
        return terms["task"] + warmup_schedule(step + 1) * regularization, Aux(terms, clean.state)

    return Method(loss_fn)
