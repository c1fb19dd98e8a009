"""Explainers that integrate the gradient along the line from a baseline to the input."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from dre_jax import tasks
from dre_jax.checks import inputs
from dre_jax.checks.models import check_model, to_targets
from dre_jax.core import maps
from dre_jax.core.errors import UserError
from dre_jax.core.specs import cached_factory
from dre_jax.core.types import Explainer, Model, Variables
from dre_jax.explainers import baselines, sampling


@cached_factory
def integrated_gradients(steps: int = 32, baseline: ArrayLike = 0.0) -> Explainer:
    """Integrated Gradients (Sundararajan et al., 2017), by Gauss-Legendre quadrature.

    The map is `(x - b) * integral of dy/dx at b + a (x - b), for a from 0 to 1`.
    `completeness_error` measures the quadrature error for a given `steps`.

    Args:
        baseline: The input `b`: a scalar, one value per channel or feature, or one example.
    """
    sampling.check_sample_count("steps", steps)
    nodes, weights = np.polynomial.legendre.leggauss(steps)
    baseline_values = baselines.copy_baseline(baseline)

    def compute_maps(batch: sampling.ExplainedBatch, key: Array) -> Array:
        start = baselines.to_baseline_batch(baseline_values, batch.x)
        path = batch.x - start
        alphas, coefficients = jnp.asarray(np.stack([nodes + 1, weights]) / 2, path.dtype)
        return path * sampling.sum_over_samples(
            batch,
            steps,
            lambda index: start + alphas[index] * path,
            batch.compute_gradient,
            lambda index, gradient: coefficients[index] * gradient,
        )

    return sampling.make_explainer(compute_maps)


def completeness_error(
    model: Model,
    variables: Variables,
    x: ArrayLike,
    attributions: ArrayLike,
    target: ArrayLike | None = None,
    baseline: ArrayLike = 0.0,
    *,
    classification: bool | None = None,
) -> Array:
    """Returns the sum of each Integrated Gradients map minus `y(x) - y(baseline)`.

    `x`, `target` and `classification` are as in `explain`.
    """
    values, attributions = inputs.to_model_input(x), jnp.asarray(attributions)
    inputs.check_batch_rank(values)
    if attributions.shape not in (values.shape, maps.get_map_shape(values.shape)):
        raise UserError(
            f"attributions must be maps of x, which has shape {values.shape}, "
            f"got shape {attributions.shape}."
        )
    sample = values[inputs.choose_sample_indices(len(values))]
    checked = check_model(model, variables, sample, classification=classification)
    model, end = checked.make_logit_model(variables), jnp.asarray(tasks.scale_pixels(values))
    start = baselines.to_baseline_batch(baselines.copy_baseline(baseline), end)
    outputs = model.apply(variables, end)[0]
    baseline_outputs = model.apply(variables, jnp.broadcast_to(start, end.shape))[0]
    given = to_targets(target, len(values), checked)
    targets = tasks.infer_class(outputs) if given is None else jnp.asarray(given)
    change = tasks.compute_target_score(outputs, targets) - tasks.compute_target_score(
        baseline_outputs, targets
    )
    return jnp.sum(maps.flatten(attributions), -1) - change


@cached_factory
def gradient_shap(samples: int = 32, noise: float = 0.1, baseline: ArrayLike = 0.0) -> Explainer:
    """Gradient SHAP (Lundberg and Lee, 2017).

    The mean of `(z - b) * dy/dx at b + a (z - b)`, for `z = x + N(0, noise^2)` and uniform `a`.

    Args:
        baseline: The input `b`: a scalar, one value per channel or feature, one example, or a
            batch of examples, from which each sample draws one without replacement.
    """
    sampling.check_sample_count("samples", samples)
    baseline_values = baselines.copy_baseline(baseline)

    def compute_maps(batch: sampling.ExplainedBatch, key: Array) -> Array:
        noise_keys, alpha_keys = jax.random.split(key, (2, samples))
        starts = baselines.to_baseline_batch(baseline_values, batch.x, allow_several=True)
        if len(starts) > 1:
            starts = jax.random.permutation(jax.random.fold_in(key, 2 * samples), starts)

        def get_start(index: Array) -> Array:
            return starts[index % len(starts)]

        def sample_path(index: Array) -> Array:
            standard_noise = jax.random.normal(noise_keys[index], batch.x.shape[1:])
            return batch.x + noise * standard_noise - get_start(index)

        def sample_point(index: Array) -> Array:
            return get_start(index) + jax.random.uniform(alpha_keys[index]) * sample_path(index)

        return sampling.sum_over_samples(
            batch,
            samples,
            sample_point,
            batch.compute_gradient,
            lambda index, gradient: sample_path(index) * gradient / samples,
        )

    return sampling.make_explainer(compute_maps)
