"""Every metric of `results.json`, by key, in the order in which reports list them.

To add a metric, write its function in a module of this package and add an entry to `METRICS`.
`dj.evaluate`, the report, the text summary and the sweep tables all read this dictionary.
"""

import functools

import jax
from jax import Array

from dre_jax.core import maps
from dre_jax.metrics import calibration, localization, ranking, structure, task
from dre_jax.metrics.specs import MapMean, MetricSpec, PredictionMetric

# A primary metric is also shown in the text summary and in sweep tables.
PrimaryMetric = functools.partial(MetricSpec, in_sweep_tables=True, in_summary=True)


def _compute_seeded_iou(rendered_maps: Array, masks: Array) -> Array:
    return localization.iou(jax.random.key(0), rendered_maps, masks)


METRICS: dict[str, MetricSpec] = {
    "accuracy": PrimaryMetric(
        "Accuracy",
        "The fraction of correct predictions.",
        PredictionMetric(task.estimate_accuracy),
        is_percentage=True,
    ),
    "worst_group_accuracy": PrimaryMetric(
        "Worst-group accuracy",
        "The lowest accuracy of any class in any domain or subgroup.",
        PredictionMetric(task.estimate_worst_group_accuracy),
        is_percentage=True,
    ),
    "balanced_accuracy": PrimaryMetric(
        "Balanced accuracy",
        "The unweighted mean of the per-class accuracies.",
        PredictionMetric(task.estimate_balanced_accuracy),
        is_percentage=True,
    ),
    "auroc": PrimaryMetric(
        "AUROC", "The area under the ROC curve.", PredictionMetric(ranking.estimate_auroc)
    ),
    "auprc": MetricSpec(
        "AUPRC",
        "The area under the precision-recall curve, as average precision.",
        PredictionMetric(ranking.estimate_auprc),
    ),
    "macro_f1": MetricSpec(
        "Macro-F1",
        "The unweighted mean of the per-class F1 scores.",
        PredictionMetric(task.estimate_macro_f1),
    ),
    "ece": MetricSpec(
        "ECE",
        "The expected calibration error: the gap between confidence and accuracy.",
        PredictionMetric(calibration.estimate_ece),
        higher_is_better=False,
    ),
    "brier": MetricSpec(
        "Brier score",
        "The mean squared error of the class probabilities.",
        PredictionMetric(calibration.estimate_brier),
        higher_is_better=False,
    ),
    "mae": PrimaryMetric(
        "MAE",
        "The mean absolute error, in the target's units.",
        PredictionMetric(task.estimate_mae, "regression"),
        higher_is_better=False,
    ),
    "dec": PrimaryMetric(
        "DEC",
        "The L1 distance between the map of mixed inputs and their mixed maps.",
        higher_is_better=False,
    ),
    "dead_maps": MetricSpec(
        "Constant maps",
        "The fraction of attribution maps that are constant.",
        MapMean(maps.is_constant, has_random_baseline=False),
        higher_is_better=False,
        is_percentage=True,
        in_sweep_tables=True,
    ),
    "iauc": PrimaryMetric("iAUC", "The area under the insertion curve.", is_bounded=True),
    "dauc": MetricSpec(
        "dAUC", "The area under the deletion curve.", higher_is_better=False, is_bounded=True
    ),
    "pixel_perturbation": MetricSpec(
        "Pixel perturbation",
        "The mean accuracy with the top 5 to 50% of pixels retained.",
        is_percentage=True,
    ),
    "energy_in_mask": PrimaryMetric(
        "Energy in mask",
        "The fraction of positive attribution inside the ground-truth mask.",
        MapMean(localization.energy_in_mask, needs_masks=True),
        is_percentage=True,
    ),
    "iou": MetricSpec(
        "IoU",
        "The intersection over union of the top pixels and the ground-truth mask.",
        MapMean(_compute_seeded_iou, needs_masks=True),
        is_bounded=True,
    ),
    "pointing_game": MetricSpec(
        "Pointing game",
        "The fraction of maps whose maximum is inside the ground-truth mask.",
        MapMean(localization.pointing_game, needs_masks=True),
        is_percentage=True,
    ),
    "scientific_consistency": PrimaryMetric(
        "Scientific consistency", "The cosine similarity with the expert's feature importances."
    ),
    "sparseness": MetricSpec(
        "Sparseness", "The Gini index of the map.", MapMean(structure.sparseness)
    ),
    "max_sensitivity": MetricSpec(
        "Max-sensitivity",
        "The largest relative change of the map under input noise.",
        higher_is_better=False,
    ),
    "randomisation": MetricSpec(
        "Model randomisation",
        "The absolute rank correlation with the map of a model with random weights.",
        higher_is_better=False,
    ),
}
