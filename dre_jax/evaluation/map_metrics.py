"""The metrics that need one to three attribution maps per example."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dre_jax import metrics
from dre_jax.core import maps, pairing
from dre_jax.core.types import Explainer
from dre_jax.data.dataset import Dataset
from dre_jax.evaluation.context import (
    EvaluationContext,
    read_scaled_inputs,
    sample_random_maps,
    to_importance,
)
from dre_jax.evaluation.scores import MetricValues
from dre_jax.metrics.registry import METRICS
from dre_jax.metrics.specs import MapMean

_MIXUP_ALPHA = 0.2


def sample_pairs(data: Dataset, pool: Dataset, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Pairs each example with one of `pool` that has its label, from another domain if possible.

    The pairs do not depend on the model.

    Returns:
        The index of each partner in `pool`, or -1 if there is none, and the mixing weights.
    """
    rng = np.random.default_rng(seed)
    weights = rng.beta(_MIXUP_ALPHA, _MIXUP_ALPHA, len(data))
    uniform_samples = rng.random(len(data))
    partners = np.full(len(data), -1)
    is_same_source = data.read is pool.read
    tolerance = 0 if data.classes else pairing.REGRESSION_TOLERANCE * pool.labels.std()
    for index, (label, domain) in enumerate(zip(data.labels, data.domains, strict=True)):
        is_other_example = (pool.rows != data.rows[index]) | (not is_same_source)
        distances = np.abs(pool.labels - label)
        is_match = is_other_example & (distances <= tolerance)
        is_cross_domain = is_match & (pool.domains != domain)
        is_eligible = is_cross_domain if is_same_source and is_cross_domain.any() else is_match
        if is_eligible.any():
            nearest = np.flatnonzero(is_eligible & (distances == distances[is_eligible].min()))
            partners[index] = nearest[int(uniform_samples[index] * len(nearest))]
    return partners, weights.astype(np.float32)


@functools.partial(jax.jit, static_argnums=0)
def _score_consistency(
    explainer: Explainer, raw_maps: list[Array], weights: Array, indices: Array
) -> MetricValues:
    """Scores `raw_maps`: those of the first inputs, the second inputs and their mixtures."""
    random_maps = [sample_random_maps(indices, raw_maps[0], seed) - 0.5 for seed in range(3)]
    values, random = (
        metrics.consistency(*[*map(explainer.scale, triple), weights])
        for triple in (raw_maps, random_maps)
    )
    # A constant map has a DEC of 0 but is uninformative, so it gets the score of a random map.
    is_constant = maps.is_constant(raw_maps[0]) | maps.is_constant(raw_maps[2])
    return MetricValues(jnp.where(is_constant, random, values), random)


def measure_consistency(
    context: EvaluationContext, data: Dataset, pool: Dataset, seed: int
) -> dict[str, MetricValues]:
    """Measures the DEC of `data`, paired with the in-domain examples of `pool`."""
    partners, weights = sample_pairs(data, pool, seed)
    paired = np.flatnonzero(partners >= 0)
    data, weights, partners = data[paired], weights[paired], partners[paired]
    if not len(data):
        return {}

    def measure_batch(
        first: Array, second: Array, weights: Array, labels: Array, indices: Array
    ) -> MetricValues:
        inputs = first, second, pairing.mix_pairs(first, second, weights)
        raw_maps = [context.compute_raw_maps(x, labels) for x in inputs]
        return _score_consistency(context.explainer, raw_maps, weights, indices)

    def read_batch(indices: np.ndarray) -> tuple:
        first = read_scaled_inputs(data, indices)
        second = read_scaled_inputs(pool, partners[indices])
        return first, second, weights[indices], data.labels[indices], indices

    return {"dec": context.map_batches(data, measure_batch, read_batch)._replace(indices=paired)}


@functools.partial(jax.jit, static_argnums=0)
def _score_maps(
    computations: tuple[tuple[str, MapMean], ...],
    rendered_maps: Array,
    masks: Array | None,
    indices: Array,
) -> dict[str, MetricValues]:
    def compute_score(metric: MapMean, inputs: Array) -> Array:
        if metric.needs_masks:
            return metric.score(to_importance(inputs), masks)
        return metric.score(inputs)

    random_maps = sample_random_maps(indices, rendered_maps)
    return {
        name: MetricValues(
            compute_score(metric, rendered_maps),
            compute_score(metric, random_maps) if metric.has_random_baseline else None,
        )
        for name, metric in computations
    }


def measure_maps(
    context: EvaluationContext, data: Dataset, targets: np.ndarray
) -> tuple[dict[str, MetricValues], int]:
    """Measures every registered `MapMean` that applies to `data`, on the maps of `targets`.

    Returns:
        The values by metric name, and the number of examples whose mask is empty.
    """
    computations = {
        name: spec.computation
        for name, spec in METRICS.items()
        if isinstance(spec.computation, MapMean)
        and (data.read_masks or not spec.computation.needs_masks)
    }

    def measure_batch(x: Array, target: Array, masks: Array | None, indices: Array) -> tuple:
        has_mask = None if masks is None else jnp.any(maps.flatten(masks), -1)
        rendered_maps = context.compute_rendered_maps(x, target)
        return _score_maps(tuple(computations.items()), rendered_maps, masks, indices), has_mask

    def read_batch(indices: np.ndarray) -> tuple:
        masks = data.read_masks(data.rows[indices]) if data.read_masks else None
        return read_scaled_inputs(data, indices), targets[indices], masks, indices

    measured, has_mask = context.map_batches(data, measure_batch, read_batch)
    if has_mask is None:
        return measured, 0
    for name, computation in computations.items():
        if computation.needs_masks:
            annotated = jax.tree.map(lambda values: values[has_mask], measured[name])
            measured[name] = annotated._replace(indices=np.flatnonzero(has_mask))
    nonempty = {name: entry for name, entry in measured.items() if len(entry.values)}
    return nonempty, int(np.sum(~has_mask))


def compute_feature_attributions(context: EvaluationContext, data: Dataset) -> np.ndarray:
    """Returns signed attributions `[N, features]`, summed over a patch, for the last class."""
    targets = np.full_like(data.labels, max(len(data.classes) - 1, 0))

    def attribute_batch(x: Array, target: Array) -> Array:
        raw_maps = context.compute_raw_maps(x, target)
        by_position = raw_maps.reshape(len(raw_maps), -1, raw_maps.shape[-1])
        return jnp.sum(by_position, 1)[:, : len(data.features)]

    return context.map_batches(
        data, attribute_batch, lambda indices: (data.inputs(indices), targets[indices])
    )
