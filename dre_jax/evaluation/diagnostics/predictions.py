"""Diagnostics of a model's predictions on one data set."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dre_jax import metrics
from dre_jax.core.errors import format_choices
from dre_jax.data.dataset import Dataset
from dre_jax.evaluation.scores import MIN_UNIT_COUNT

_MAX_LISTED_CLASSES = 8


def _compare_with_majority_class(scores: Mapping[str, Any]) -> list[str]:
    baseline, accuracy = scores["baseline"], scores["accuracy"]
    is_higher = accuracy > baseline["accuracy"]
    exceeds_chance = scores["intervals"]["balanced_accuracy"][0] > baseline["balanced_accuracy"]
    if is_higher and (exceeds_chance or scores["intervals"]["accuracy"][0] > baseline["accuracy"]):
        return []
    return [
        f"The accuracy, {accuracy:.1%}, is {'not significantly' if is_higher else 'no'} better "
        f"than the majority-class baseline, {baseline['accuracy']:.1%} for always predicting "
        f"{baseline['class']!r}. The balanced accuracy is {scores['balanced_accuracy']:.1%}, and "
        f"chance is {baseline['balanced_accuracy']:.1%}."
    ]


def _compare_with_constant(scores: Mapping[str, Any]) -> list[str]:
    baseline, mae = scores["baseline"]["mae"], scores["mae"]
    if scores["intervals"]["mae"][1] < baseline:
        return []
    return [
        f"The MAE, {mae:.3g}, is {'not significantly' if mae < baseline else 'no'} better than "
        f"the constant baseline, {baseline:.3g} for always predicting the median of these targets."
    ]


def _diagnose_classes(predicted: np.ndarray, data: Dataset) -> list[str]:
    notes = []
    if len(missing := np.setdiff1d(data.labels, predicted)):
        names = format_choices((data.classes[label] for label in missing), _MAX_LISTED_CLASSES)
        subject = "One class is" if len(missing) == 1 else f"{len(missing):,} classes are"
        notes.append(f"{subject} never predicted: {names}.")
    cells = data.domains.astype(np.int64) * len(data.classes) + data.labels
    if len(np.unique(cells)) == len(np.unique(data.domains)) > 1:
        notes.append("Each domain has one class, so the scores may reflect the domain alone.")
    return notes


def diagnose_predictions(
    scores: Mapping[str, Any], outputs: np.ndarray, data: Dataset
) -> list[str]:
    """Reports a model that does not beat a constant prediction, or that omits a class.

    Args:
        scores: The results of `score_predictions` for `outputs`.
        outputs: The outputs `[N, K]`.
        data: The scored examples.
    """
    if invalid_count := np.count_nonzero(~np.isfinite(outputs).all(1)):
        return [f"The outputs of {invalid_count:,} of {len(data):,} examples are NaN or infinite."]
    if data.classes and not np.ptp(data.labels):
        return [
            f"All scored examples have the class {data.classes[data.labels[0]]!r}, so a constant "
            "prediction has an accuracy of 100%, and AUROC is undefined."
        ]
    notes = _diagnose_classes(metrics.predicted_classes(outputs), data) if data.classes else []
    unit_count = scores["units"]["accuracy" if data.classes else "mae"]
    if unit_count < MIN_UNIT_COUNT:
        note = f"Too few independent examples ({unit_count}) are scored to compare with a baseline."
        return [*notes, note]
    compare_fn = _compare_with_majority_class if data.classes else _compare_with_constant
    return compare_fn(scores) + notes
