"""The accuracy of a classifier and the MAE of a regressor: by example, overall and by group."""

import chex
import numpy as np

from dre_jax.metrics import intervals
from dre_jax.metrics.classification import confusion, macro_f1, predicted_classes
from dre_jax.metrics.intervals import Estimate, Proportions
from dre_jax.metrics.specs import Predictions


def task_scores(outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Scores outputs `[N, K]` against labels `[N]`.

    Returns:
        For integer labels, 1 where the predicted class is correct and 0 elsewhere. For float
        labels, the absolute error.
    """
    chex.assert_shape(outputs, (len(labels), None))
    chex.assert_rank(labels, 1)
    if labels.dtype.kind == "f":
        return np.abs(outputs[:, 0] - labels)
    return (predicted_classes(outputs) == labels).astype(np.float64)


def estimate_accuracy(predictions: Predictions) -> Estimate:
    """Estimates the fraction of correct predictions."""
    is_correct = task_scores(predictions.outputs, predictions.labels)
    return intervals.estimate_bounded_mean(is_correct, predictions.units)


def estimate_balanced_accuracy(predictions: Predictions) -> Estimate:
    """Estimates the mean recall of the classes that occur."""
    labels = predictions.labels
    is_correct, weights = task_scores(predictions.outputs, labels), 1 / np.bincount(labels)[labels]
    return intervals.estimate_bounded_mean(is_correct, predictions.units, weights)


def compute_group_accuracies(
    predictions: Predictions, attribute: np.ndarray
) -> tuple[np.ndarray, Proportions]:
    """Returns an example index and the accuracy of each class x `attribute` group that occurs."""
    labels = predictions.labels
    groups = np.unique_all(labels.astype(np.int64) * (int(attribute.max()) + 1) + attribute)
    is_correct = task_scores(predictions.outputs, labels)
    accuracies = intervals.compute_proportions(
        is_correct, groups.inverse_indices, predictions.units
    )
    return groups.indices, accuracies


def estimate_worst_group_accuracy(predictions: Predictions) -> Estimate:
    """Estimates the lowest accuracy of any class x domain or class x subgroup."""
    accuracies = [
        compute_group_accuracies(predictions, attribute)[1]
        for attribute in (predictions.domains, predictions.subgroups)
        if attribute is not None
    ]
    values, _, effective_counts = map(np.concatenate, zip(*accuracies, strict=True))
    return intervals.estimate_minimum(values, effective_counts)


def estimate_macro_f1(predictions: Predictions) -> Estimate:
    """Returns the macro-F1, without an interval."""
    outputs = predictions.outputs
    counts = confusion(predictions.labels, predicted_classes(outputs), max(outputs.shape[1], 2))
    return Estimate(macro_f1(counts))


def estimate_mae(predictions: Predictions) -> Estimate:
    """Estimates the mean absolute error."""
    errors = task_scores(predictions.outputs, predictions.labels)
    return intervals.estimate_mean(errors, predictions.units)
