"""The metrics that run the model on about a hundred perturbations of each example."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dre_jax import inference, metrics, tasks
from dre_jax.core import maps
from dre_jax.core.types import Model, Variables
from dre_jax.data.dataset import Dataset
from dre_jax.evaluation.context import (
    EvaluationContext,
    read_scaled_inputs,
    sample_random_maps,
    to_importance,
)
from dre_jax.evaluation.scores import MetricValues
from dre_jax.runtime import sharding

RETAINED_FRACTIONS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
AVERAGED_FRACTIONS = (0.05, 0.1, 0.2, 0.5)
"""The points of the curve whose mean is the metric `pixel_perturbation`."""

_CURVE_STEPS = 28
_NOISE_RADIUS, _NOISE_SAMPLES = 0.02, 8


@jax.jit
def rank_by_importance(rendered_maps: Array) -> Array:
    """Ranks pixels or features from 0 for the most important, breaking ties with a fixed seed."""
    return maps.rank_pixels(jax.random.key(0), to_importance(rendered_maps))


@functools.partial(jax.jit, static_argnums=(0, 1))
def score_perturbation_path(
    model: Model,
    fractions: tuple[float, ...],
    variables: Variables,
    start: Array,
    end: Array,
    ranks: Array,
    classes: Array,
) -> tuple[Array, Array]:
    """Scores `start` with each of `fractions` of its top-ranked pixels taken from `end`.

    Returns:
        The probability of `classes`, and whether they are predicted: both `[N, len(fractions)]`.
    """

    def score_inputs(x: Array) -> Array:
        probabilities = tasks.to_probabilities(model.apply(variables, x)[0])
        is_predicted = jnp.argmax(probabilities, -1) == classes
        return jnp.stack([tasks.select_class(probabilities, classes), is_predicted], -1)

    scores = metrics.perturbation_outputs(score_inputs, start, end, ranks, fractions)
    return scores[..., 0], scores[..., 1]


def compute_retained_accuracy(
    context: EvaluationContext, x: Array, labels: Array, ranks: Array, fill: np.ndarray
) -> Array:
    """Returns whether the prediction is correct with each of `RETAINED_FRACTIONS` of the pixels."""
    return score_perturbation_path(
        context.model, RETAINED_FRACTIONS, context.variables, 0 * x + fill, x, ranks, labels
    )[1]


def measure_faithfulness(
    context: EvaluationContext,
    data: Dataset,
    targets: np.ndarray,
    fill: np.ndarray,
    *,
    brief: bool = False,
) -> dict[str, MetricValues]:
    """Measures the `insertion` curve and, unless `brief`, `deletion` and `pixel_perturbation`."""
    pixel_count = math.prod(maps.get_map_shape((1, *data.example_shape)))
    fractions = tuple(np.linspace(0, 1, min(_CURVE_STEPS, pixel_count) + 1).tolist())
    score_path = functools.partial(
        score_perturbation_path, context.model, fractions, context.variables
    )

    def measure_batch(
        x: Array, labels: Array, target: Array, indices: Array, is_random: Array
    ) -> dict[str, Array]:
        rendered_maps = context.compute_rendered_maps(x, target)
        random_maps = sample_random_maps(indices, rendered_maps)
        is_random = maps.broadcast_per_example(is_random, rendered_maps)
        ranks = rank_by_importance(jnp.where(is_random, random_maps, rendered_maps))
        baseline = metrics.blur(x) if x.ndim > 2 else 0 * x + fill
        insertion = score_path(baseline, x, ranks, target)[0]

        def normalize_curve(curve: Array) -> Array:
            if not context.follow_label:
                return curve
            return jnp.minimum(curve / jnp.maximum(insertion[:, -1:], 1e-12), 1)

        if brief:
            return {"insertion": normalize_curve(insertion)}
        return {
            "insertion": normalize_curve(insertion),
            "deletion": normalize_curve(score_path(x, baseline, ranks, target)[0]),
            "pixel_perturbation": compute_retained_accuracy(context, x, labels, ranks, fill),
        }

    def read_batch(rows: np.ndarray) -> tuple:
        indices, parity = np.divmod(rows, 2)  # Odd rows repeat an example, with a random map.
        x = read_scaled_inputs(data, indices)
        return x, data.labels[indices], targets[indices], indices, parity == 1

    curves = inference.map_batches(measure_batch, read_batch, 2 * len(data), context.batch_size)
    return {name: MetricValues(values[::2], values[1::2]) for name, values in curves.items()}


def randomize_kernels(variables: Variables, seed: int) -> Variables:
    """Replaces each kernel with normal noise of the same standard deviation."""
    rng = np.random.default_rng(seed)

    def randomize_leaf(leaf: np.ndarray) -> np.ndarray:
        if leaf.ndim < 2:
            return leaf
        return (leaf.std() * rng.standard_normal(leaf.shape, np.float32)).astype(leaf.dtype)

    params = jax.tree.map(randomize_leaf, jax.device_get(variables["params"]))
    return sharding.replicate({**variables, "params": params})


@jax.jit
def _score_robustness(
    rendered_maps: Array, changes: list[Array], randomized_model_maps: Array, indices: Array
) -> dict[str, MetricValues]:
    random_maps = [sample_random_maps(indices, rendered_maps, seed) for seed in range(2)]
    random_change = metrics.relative_change(*random_maps)
    random_correlation = jnp.abs(metrics.rank_correlation(*random_maps))
    correlation = jnp.abs(metrics.rank_correlation(rendered_maps, randomized_model_maps))
    # A constant map would have the optimal value 0 in both metrics, although it is uninformative.
    is_constant = maps.is_constant(rendered_maps)
    sensitivity = jnp.where(is_constant, random_change, jnp.max(jnp.stack(changes), 0))
    return {
        "max_sensitivity": MetricValues(sensitivity, random_change),
        "randomisation": MetricValues(jnp.where(is_constant, 1, correlation), random_correlation),
    }


def measure_robustness(
    context: EvaluationContext, data: Dataset, targets: np.ndarray, randomized_variables: Variables
) -> dict[str, MetricValues]:
    """Measures `max_sensitivity` to input noise, and the rank correlation of `randomisation`."""
    randomized_context = context._replace(variables=randomized_variables)

    def measure_batch(x: Array, target: Array, indices: Array) -> dict[str, MetricValues]:
        rendered_maps = context.compute_rendered_maps(x, target)
        noisy_inputs = (
            x + _NOISE_RADIUS * (2 * sample_random_maps(indices, x, seed) - 1)
            for seed in range(_NOISE_SAMPLES)
        )
        changes = [
            metrics.relative_change(rendered_maps, context.compute_rendered_maps(noisy, target))
            for noisy in noisy_inputs
        ]
        randomized_model_maps = jnp.nan_to_num(randomized_context.compute_rendered_maps(x, target))
        return _score_robustness(rendered_maps, changes, randomized_model_maps, indices)

    def read_batch(indices: np.ndarray) -> tuple:
        return read_scaled_inputs(data, indices), targets[indices], indices

    return context.map_batches(data, measure_batch, read_batch)
