"""The scores of each domain, each subgroup, and each class within them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dre_jax.data.dataset import Dataset
from dre_jax.evaluation.scores import encode_interval
from dre_jax.metrics import intervals, ranking, task
from dre_jax.metrics.specs import Predictions

# These limits bound the size of `results.json`. The entries with the worst scores are kept.
_MAX_LISTED_SLICES = 500
_MAX_LISTED_GROUPS = 200


def _score_slice(predictions: Predictions, is_classification: bool) -> dict[str, Any]:
    if is_classification:
        estimators = {
            "accuracy": task.estimate_accuracy,
            "balanced_accuracy": task.estimate_balanced_accuracy,
        }
        if predictions.positive_class is not None:
            estimators["auroc"] = ranking.estimate_auroc
    else:
        estimators = {"mae": task.estimate_mae}
    entry: dict[str, Any] = {"count": len(predictions.labels), "intervals": {}}
    for name, estimate_fn in estimators.items():
        if np.isfinite((estimate := estimate_fn(predictions)).value):
            entry[name] = estimate.value
            entry["intervals"] |= encode_interval(name, estimate)
    return entry


def _score_slices(
    predictions: Predictions, attribute: np.ndarray, names: Sequence[str], is_classification: bool
) -> dict[str, Any]:
    """Scores the examples of each value of `attribute`, by its name."""
    values, slices, counts = np.unique(attribute, return_inverse=True, return_counts=True)
    means = np.bincount(slices, task.task_scores(predictions.outputs, predictions.labels)) / counts
    listed = np.argsort(means if is_classification else -means, kind="stable")[:_MAX_LISTED_SLICES]
    indices = np.split(np.argsort(slices, kind="stable"), np.cumsum(counts)[:-1])
    return {
        names[values[i]]: _score_slice(predictions.select(indices[i]), is_classification)
        for i in np.sort(listed)
    }


def _list_groups(
    predictions: Predictions,
    classes: Sequence[str],
    key: str,
    attribute: np.ndarray,
    names: Sequence[str],
) -> tuple[list[dict[str, Any]], int]:
    """Returns the entries of the worst class x `attribute` groups, and the number of all groups."""
    examples, (values, counts, effective_counts) = task.compute_group_accuracies(
        predictions, attribute
    )
    listed = np.lexsort((-counts, values))[:_MAX_LISTED_GROUPS]
    bounds = np.stack(intervals.compute_wilson_bounds(values[listed], effective_counts[listed]), 1)
    entries = [
        {
            "class": classes[predictions.labels[examples[index]]],
            key: names[attribute[examples[index]]],
            "count": int(counts[index]),
            "accuracy": float(values[index]),
            "intervals": {"accuracy": interval},
        }
        for index, interval in zip(listed, bounds.tolist(), strict=True)
    ]
    return entries, len(values)


def score_groups(predictions: Predictions, data: Dataset) -> dict[str, Any]:
    """Returns `domains`, `subgroups` if any are declared and, for classes, `groups`.

    `groups` lists each class x domain and class x subgroup, the worst first.
    """
    attributes = {"domain": (data.domains, data.domain_names)}
    if data.subgroups is not None:
        attributes["subgroup"] = data.subgroups, data.subgroup_names
    results: dict[str, Any] = {
        f"{key}s": _score_slices(predictions, *attribute, bool(data.classes))
        for key, attribute in attributes.items()
    }
    if not data.classes:
        return results
    groups: list[dict[str, Any]] = []
    group_count = 0
    for key, attribute in attributes.items():
        entries, count = _list_groups(predictions, data.classes, key, *attribute)
        groups, group_count = groups + entries, group_count + count
    groups.sort(key=lambda group: (group["accuracy"], -group["count"]))
    return results | {"groups": groups[:_MAX_LISTED_GROUPS], "group_count": group_count}
