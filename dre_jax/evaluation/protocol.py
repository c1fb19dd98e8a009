"""The evaluation protocol: which metrics run, on which examples, and in which order."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from dre_jax import explainers, inference, metrics
from dre_jax.core.errors import UserError, lookup_choice
from dre_jax.core.types import Explainer, Model, Variables
from dre_jax.data import names
from dre_jax.data.dataset import Dataset
from dre_jax.data.units import find_units
from dre_jax.evaluation import diagnostics, map_metrics, perturbation_metrics, prediction_metrics
from dre_jax.evaluation.context import EvaluationContext
from dre_jax.evaluation.diagnostics.resolution import compute_map_shape
from dre_jax.evaluation.scores import MetricValues, Scores, compute_drop, count_units
from dre_jax.metrics import bootstrap
from dre_jax.runtime import sharding

_PAIRING_POOL_SIZE = 20_000
_MAX_ATTRIBUTED_DOMAINS = 20
_AREA_METRICS = {"insertion": "iauc", "deletion": "dauc"}


def _score_curves(scores: Scores, curves: Mapping[str, MetricValues], data: Dataset) -> None:
    for name, measured in curves.items():
        values, random = np.asarray(measured.values), np.asarray(measured.random)
        if name in _AREA_METRICS:
            fractions = np.linspace(0, 1, values.shape[1]).tolist()
            areas = MetricValues(metrics.area_under(values), metrics.area_under(random))
            scores.add_mean(_AREA_METRICS[name], areas, data)
        else:
            fractions = list(perturbation_metrics.RETAINED_FRACTIONS)
            is_averaged = np.isin(fractions, perturbation_metrics.AVERAGED_FRACTIONS)
            means = MetricValues(values[:, is_averaged].mean(1), random[:, is_averaged].mean(1))
            scores.add_mean(name, means, data)
        curve = {"values": values.mean(0).tolist(), "random": random.mean(0).tolist()}
        scores.set_entry("curves", name, {"shares": fractions, **curve})


def _score_features(
    scores: Scores, context: EvaluationContext, data: Dataset, expert: np.ndarray | None
) -> None:
    attributions = map_metrics.compute_feature_attributions(context, data)
    domains, counts = np.unique_counts(data.domains)
    for domain in np.sort(domains[np.argsort(-counts, kind="stable")[:_MAX_ATTRIBUTED_DOMAINS]]):
        mean = attributions[data.domains == domain].mean(0) * data.target_scale
        by_name = dict(zip(data.features, mean.tolist(), strict=True))
        scores.set_entry("feature_importance", data.domain_names[domain], by_name)
    if expert is not None:
        # A feature without an expert weight is excluded: its importance is unknown, not zero.
        has_weight = ~np.isnan(expert)
        cosine_fn = functools.partial(metrics.scientific_consistency, expert=expert[has_weight])
        values, units = attributions[:, has_weight].astype(np.float64), data.groups
        estimate = bootstrap.estimate_transformed_mean(values, cosine_fn, scores.rng, units)
        unit_count = count_units(units, len(data))
        scores.add_estimate("scientific_consistency", estimate, len(data), unit_count)
        scores.set_entry("random", "scientific_consistency", 0.0)  # By symmetry of random signs.


def _group_by_unit(data: Dataset) -> Dataset:
    """Returns `data` with groups that also join duplicates, or none if all are independent."""
    units = find_units(data)
    return dataclasses.replace(data, groups=units if units.max() + 1 < len(data) else None)


def _sample_examples(
    data: Dataset, targets: np.ndarray, count: int, seed: int
) -> tuple[Dataset, np.ndarray]:
    """Returns the examples of `data.sample(count, seed)`, and their targets."""
    indices = np.random.default_rng(seed).permutation(len(data))[:count]
    return data[indices], targets[indices]


def make_expert_vector(expert: Mapping[str, float] | None, data: Dataset) -> np.ndarray | None:
    """Returns the expert's weights in the order of `data.features`, with NaN where absent."""
    if not expert:
        return None
    vector = np.full(len(data.features), np.nan)
    for name, weight in expert.items():
        vector[names.find_index("feature", name, data.features)] = weight
    if not np.nansum(np.abs(vector)):
        raise UserError(f"expert must have a nonzero weight, got {dict(expert)}.")
    return vector


def evaluate(
    model: Model,
    variables: Variables,
    in_domain: Dataset,
    out_of_domain: Dataset | None = None,
    *,
    explainer: Explainer | None = None,
    max_examples: int = 512,
    max_perturbed: int = 64,
    brief: bool = False,
    target: str = "predicted",
    expert: Mapping[str, float] | None = None,
    positive_class: str | int | None = None,
    predict_fn: Callable[[Dataset], np.ndarray] | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Evaluates a model's predictions and attribution maps, with 95% confidence intervals.

    Example:
        >>> data = dj.data.split(dj.data.scenes(per_site=20), "new_site")
        >>> model, variables = dj.models.small_cnn(num_classes=6)
        >>> sets = data.in_domain, data.out_of_domain
        >>> results = dj.evaluate(model, variables, *sets, max_examples=0)
        >>> results["out_of_domain"]["count"]
        20

    Args:
        explainer: By default, Grad-CAM to classify images and the input gradient otherwise.
        max_examples: The number of examples of each data set whose maps are scored; 0 for none.
            Metrics of predictions, such as accuracy and MAE, use all examples.
        max_perturbed: The number of those examples that get the perturbation metrics, which
            cost about a hundred forward passes each.
        brief: Whether to compute only `iauc` of the perturbation metrics, as sweep tables need.
        target: `"predicted"` explains the predicted class. `"true"` explains the label, and
            divides insertion and deletion curves by the unperturbed input's probability.
        expert: An expert's signed importance by feature name, for scientific consistency.
        positive_class: The name of the class that `auroc` and `auprc` score. By default, the second
            of two classes; with more, the metrics are averaged over classes.
        predict_fn: Returns the logits or regression outputs `[N, K]` of a data set, for example
            from cached features. It is called once for each data set, and by default runs `model`.
        seed: Seeds the subsets, pairs and resamples. Keep it fixed to compare models.

    Returns:
        The metrics of `in_domain` and `out_of_domain`, and the `drop` between them, as in
        `results.json`. Each set has `notes`, such as one on a class that is never predicted.
    """
    follow_label = lookup_choice("target", target, {"predicted": False, "true": True})
    in_domain, out_of_domain = inference.align_classes(model, variables, in_domain, out_of_domain)
    if out_of_domain is not None:
        inference.prepare_model(model, variables, out_of_domain)
    model = inference.prepare_model(model, variables, in_domain)
    shape, max_perturbed = in_domain.example_shape, min(max_perturbed, max_examples)
    row_count = min(2 * max_perturbed or max_examples, len(in_domain)) or 1
    context = EvaluationContext(
        model,
        sharding.replicate(variables),
        explainer or explainers.get_default_explainer((1, *shape), bool(in_domain.classes)),
        inference.choose_batch_size(shape, row_count),
        follow_label,
    )
    expert_vector = make_expert_vector(expert, in_domain)
    notes, has_maps = diagnostics.diagnose_features(in_domain, min_rows=100), False
    if max_examples > 0:
        map_shape = compute_map_shape(model, variables, context.explainer, in_domain)
        notes += diagnostics.diagnose_resolution(model, context.explainer, map_shape, in_domain)
        has_maps = math.prod(map_shape) > 1
    has_robustness = has_maps and max_perturbed > 0 and not brief
    randomized = perturbation_metrics.randomize_kernels(variables, seed) if has_robustness else {}
    predict_fn = predict_fn or functools.partial(inference.predict_rows, model, context.variables)

    def score_maps(scores: Scores, data: Dataset, targets: np.ndarray) -> None:
        subset, subset_targets = _sample_examples(data, targets, max_examples, seed)
        measured, empty_mask_count = map_metrics.measure_maps(context, subset, subset_targets)
        pool = in_domain.sample(_PAIRING_POOL_SIZE)
        measured |= map_metrics.measure_consistency(context, subset, pool, seed)
        if data.read_masks:
            scores.results["empty_masks"] = empty_mask_count
        for name, values in measured.items():
            scores.add_mean(name, values, subset)
        subset, subset_targets = _sample_examples(data, targets, max_perturbed, seed)
        if has_robustness:
            measured = perturbation_metrics.measure_robustness(
                context, subset, subset_targets, randomized
            )
            for name, values in measured.items():
                scores.add_mean(name, values, subset)
        if max_perturbed > 0 and data.classes:
            fill = inference.sample_channel_values(in_domain).mean(0)
            curves = perturbation_metrics.measure_faithfulness(
                context, subset, subset_targets, fill, brief=brief
            )
            _score_curves(scores, curves, subset)

    def score_dataset(data: Dataset, dataset_index: int, note_prefix: str) -> Scores:
        scores = Scores(len(data), np.random.default_rng([seed, dataset_index]))
        outputs, data = np.asarray(predict_fn(data)), _group_by_unit(data)
        prediction_metrics.score_predictions(scores, outputs, data, positive_class)
        prediction_notes = diagnostics.diagnose_predictions(scores.results, outputs, data)
        scores.results["notes"] = [note_prefix + note for note in prediction_notes]
        if max_examples > 0 and data.features:
            _score_features(scores, context, data.sample(max_examples, seed), expert_vector)
        if has_maps:
            uses_labels = follow_label or not data.classes
            targets = data.labels if uses_labels else metrics.predicted_classes(outputs)
            score_maps(scores, data, targets)
        return scores

    in_scores = score_dataset(in_domain, 0, "" if out_of_domain is None else "In domain: ")
    in_scores.results["notes"] = notes + in_scores.results["notes"]
    if out_of_domain is None:
        return {"in_domain": in_scores.results, "out_of_domain": None, "drop": None}
    out_scores = score_dataset(out_of_domain, 1, "Out of domain: ")
    return {
        "in_domain": in_scores.results,
        "out_of_domain": out_scores.results,
        "drop": compute_drop(in_scores, out_scores),
    }
