"""Explainers that take the score's gradient at, or near, the input."""

import jax
import jax.numpy as jnp
from jax import Array

from dre_jax import tasks
from dre_jax.core import maps
from dre_jax.core.specs import cached_factory
from dre_jax.core.types import Explainer, Explanation, Model, Variables
from dre_jax.explainers import sampling


def _compute_input_gradient(
    model: Model,
    variables: Variables,
    x: Array,
    target: Array | None = None,
    *,
    train: bool = False,
    key: Array | None = None,
) -> Explanation:
    def sum_scores(x: Array) -> tuple[Array, tuple[Array, Variables]]:
        if not train:
            outputs, state = model.apply(variables, x)
            return jnp.sum(tasks.compute_target_score(outputs, target)), (outputs, state)
        # The maps (no dropout) and the task loss (dropout) share one backbone pass.
        activations, state, downstream_fn = model.split(variables, x, train=True, key=key)
        score = tasks.compute_target_score(downstream_fn(activations), target)
        return jnp.sum(score), (downstream_fn(activations, dropout=True), state)

    gradient, (outputs, state) = jax.grad(sum_scores, has_aux=True)(x)
    return Explanation(gradient, outputs, state)


@cached_factory
def input_gradient() -> Explainer:
    """The gradient `dy/dx` (Simonyan et al., 2014), rendered as its magnitude on images."""
    return Explainer(_compute_input_gradient, maps.render_magnitude, maps.scale_unit_rms)


@cached_factory
def gradient_x_input() -> Explainer:
    """The product `x dy/dx` (Shrikumar et al., 2016)."""

    def attribute_fn(
        model: Model,
        variables: Variables,
        x: Array,
        target: Array | None = None,
        *,
        train: bool = False,
        key: Array | None = None,
    ) -> Explanation:
        explanation = _compute_input_gradient(model, variables, x, target, train=train, key=key)
        return explanation._replace(maps=explanation.maps * x)

    return Explainer(attribute_fn, maps.render_sum, maps.scale_unit_rms)


@cached_factory
def smooth_grad(samples: int = 32, noise: float = 0.1) -> Explainer:
    """SmoothGrad: the mean of `dy/dx` at `x + N(0, noise^2)` (Smilkov et al., 2017).

    All examples get the same noise, so a map does not depend on the other examples.
    """
    sampling.check_sample_count("samples", samples)

    def compute_maps(batch: sampling.ExplainedBatch, key: Array) -> Array:
        def add_noise(index: Array) -> Array:
            standard_noise = jax.random.normal(jax.random.fold_in(key, index), batch.x.shape[1:])
            return batch.x + noise * standard_noise

        return sampling.sum_over_samples(
            batch, samples, add_noise, batch.compute_gradient, lambda _, g: g / samples
        )

    return sampling.make_explainer(compute_maps, maps.render_magnitude)
