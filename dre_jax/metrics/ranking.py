"""AUROC and average precision, with the influence of each example for their intervals."""

from collections.abc import Callable

import numpy as np

from dre_jax.metrics import intervals
from dre_jax.metrics.classification import compute_log_probabilities
from dre_jax.metrics.intervals import Estimate
from dre_jax.metrics.specs import Predictions

type _BinaryMetric = Callable[[np.ndarray, np.ndarray], tuple[float, np.ndarray]]


def _sum_above(indices: np.ndarray, threshold_count: int) -> np.ndarray:
    """Returns how many of `indices` exceed each of `range(threshold_count)`."""
    return np.cumsum(np.bincount(indices, minlength=threshold_count + 1)[::-1])[-2::-1]


def _compute_auroc(scores: np.ndarray, is_positive: np.ndarray) -> tuple[float, np.ndarray]:
    """Returns the AUROC, and the influences of DeLong et al. (1988). A tie counts one half."""
    positives, negatives = np.sort(scores[is_positive]), np.sort(scores[~is_positive])

    def compute_fraction_below(reference: np.ndarray, values: np.ndarray) -> np.ndarray:
        ranks = reference.searchsorted(values, "left") + reference.searchsorted(values, "right")
        return ranks / (2 * len(reference))

    positive_placements = compute_fraction_below(negatives, scores[is_positive])
    negative_placements = 1 - compute_fraction_below(positives, scores[~is_positive])
    auroc, influences = positive_placements.mean(), np.empty(len(scores))
    influences[is_positive] = (positive_placements - auroc) / max(len(positives) - 1, 1)
    influences[~is_positive] = (negative_placements - auroc) / max(len(negatives) - 1, 1)
    return auroc, influences


def _compute_average_precision(
    scores: np.ndarray, is_positive: np.ndarray
) -> tuple[float, np.ndarray]:
    """Returns the mean precision at the score of each positive, and the influences."""
    thresholds = np.sort(scores[is_positive])
    passed_counts = thresholds.searchsorted(scores, "right")
    selected_counts = _sum_above(passed_counts, len(thresholds))
    precisions = _sum_above(passed_counts[is_positive], len(thresholds)) / selected_counts
    # An example changes the precision at every threshold that it passes.
    gains, losses = (
        np.cumulative_sum(change / selected_counts, include_initial=True)[passed_counts]
        for change in (1 - precisions, precisions)
    )
    own_terms = precisions[passed_counts - 1] - precisions.mean()
    return precisions.mean(), np.where(is_positive, own_terms + gains, -losses) / len(thresholds)


def _estimate_one_vs_rest(
    metric: _BinaryMetric, predictions: Predictions, negative_weight: float
) -> Estimate:
    """Averages `metric` over the classes that occur, or computes it for the positive class.

    Args:
        negative_weight: The total weight of the negatives in the sample size; the positives have 1.
    """
    labels, positive = predictions.labels, predictions.positive_class
    log_probabilities = compute_log_probabilities(predictions.outputs)
    if log_probabilities.shape[1] == 2:  # Log-odds do not saturate, so they have no false ties.
        log_probabilities = log_probabilities - log_probabilities[:, ::-1]
    present = np.unique(labels)
    classes = present if positive is None else present[present == positive]
    if len(present) < 2 or not len(classes) or np.isnan(log_probabilities).any():
        return Estimate(np.nan)
    total, influences, weights = 0.0, np.zeros(len(labels)), np.zeros(len(labels))
    for label in classes:
        is_positive = labels == label
        value, class_influences = metric(log_probabilities[:, label].copy(), is_positive)
        total += value
        influences += class_influences / len(classes)
        weights += is_positive / is_positive.sum()
        weights += negative_weight * ~is_positive / np.sum(~is_positive) / len(classes)
    kish_count = intervals.compute_kish_count(weights, predictions.units)
    return intervals.estimate_bounded_statistic(
        total / len(classes), influences, kish_count, predictions.units
    )


def estimate_auroc(predictions: Predictions) -> Estimate:
    """Estimates the area under the ROC curve. It is undefined if only one class occurs."""
    return _estimate_one_vs_rest(_compute_auroc, predictions, negative_weight=0.5)


def estimate_auprc(predictions: Predictions) -> Estimate:
    """Estimates the average precision. It is undefined if only one class occurs."""
    return _estimate_one_vs_rest(_compute_average_precision, predictions, negative_weight=0)
