"""Scores DiET's masks, and compares them with post-hoc maps of the original model."""

from typing import Any

import jax
import numpy as np
from jax import Array

from dre_jax import explainers, inference, metrics
from dre_jax.core.types import Model, Variables
from dre_jax.data.dataset import Dataset
from dre_jax.diet import Recipe, mask_inference
from dre_jax.evaluation import perturbation_metrics
from dre_jax.evaluation.context import EvaluationContext, read_scaled_inputs
from dre_jax.evaluation.scores import MetricValues, Scores
from dre_jax.runtime import sharding


def compute_baseline_maps(
    model: Model, variables: Variables, data: Dataset
) -> dict[str, np.ndarray]:
    """Computes the post-hoc baselines of the DiET paper; Grad-CAM only to classify images."""
    names = ["input_gradient", "smooth_grad"]
    if len(data.example_shape) == 3 and data.classes:
        names.append("grad_cam")
    return {
        name: inference.explain(model, variables, data, explainers.EXPLAINERS[name].factory())
        for name in names
    }


def _measure_maps(
    model: Model,
    variables: Variables,
    data: Dataset,
    rendered_maps: np.ndarray,
    true_masks: np.ndarray,
    fill: np.ndarray,
) -> tuple[np.ndarray, np.ndarray | None]:
    """Returns each map's IoU and, for classification, its pixel-perturbation curve."""
    context = EvaluationContext(
        model,
        sharding.replicate(variables),
        explainers.input_gradient(),
        inference.choose_batch_size(data.example_shape, len(data)),
        follow_label=True,
    )

    def measure_batch(
        x: Array, labels: Array, batch_maps: Array, masks: Array
    ) -> tuple[Array, Array | None]:
        ranks = perturbation_metrics.rank_by_importance(batch_maps)
        iou = metrics.iou(jax.random.key(0), -ranks, masks)
        if not data.classes:
            return iou, None
        return iou, perturbation_metrics.compute_retained_accuracy(context, x, labels, ranks, fill)

    def read_batch(indices: np.ndarray) -> tuple:
        x = read_scaled_inputs(data, indices)
        return x, data.labels[indices], rendered_maps[indices], true_masks[indices]

    return context.map_batches(data, measure_batch, read_batch)


def score_masks(
    model: Model, original: Variables, tuned: Variables, data: Dataset, recipe: Recipe
) -> dict[str, Any]:
    """Scores the masks on the `tuned` model, and the post-hoc maps on the `original` model.

    Returns:
        The `diet` section of `results.json`: agreement, retained fraction, IoU and pixel
        perturbation.
    """
    data, _ = inference.align_classes(model, original, data, None)
    model = inference.prepare_model(model, original, data)
    masks = mask_inference.fit_masks(model, tuned, data, recipe, classification=bool(data.classes))
    scores = Scores(len(data), np.random.default_rng(0))
    agreement = mask_inference.measure_agreement(model, original, tuned, data, masks, recipe)
    for name, values in agreement._asdict().items():
        scores.add_mean(name, MetricValues(values), data)
    if data.features:
        mean_mask = masks.mean(0).tolist()
        scores.results["feature_masks"] = dict(zip(data.features, mean_mask, strict=True))

    maps_by_name = {
        "diet": masks,
        **compute_baseline_maps(model, original, data),
        "random": np.random.default_rng(0).random(masks.shape, np.float32),
    }
    true_masks = data.read_masks(data.rows) if data.read_masks else np.zeros(masks.shape, bool)
    has_mask = np.asarray(true_masks.reshape(len(true_masks), -1).any(-1))
    fill = np.array(recipe.fill_mean, np.float32)
    ious = {}
    for name, rendered_maps in maps_by_name.items():
        variables = tuned if name == "diet" else original
        iou, accuracy = _measure_maps(model, variables, data, rendered_maps, true_masks, fill)
        ious[name] = iou[has_mask]
        if accuracy is not None:
            fractions = list(perturbation_metrics.RETAINED_FRACTIONS)
            curve = {"shares": fractions, "values": accuracy.mean(0).tolist()}
            scores.set_entry("pixel_perturbation", name, curve)
    if has_mask.any():
        scores.add_mean("iou", MetricValues(ious.pop("diet"), ious.pop("random")), data[has_mask])
        scores.results["baseline_iou"] = {name: float(iou.mean()) for name, iou in ious.items()}
        scores.results["empty_masks"] = int(np.sum(~has_mask))
    return scores.results
