"""The accuracy of predicted probabilities."""

import numpy as np

from dre_jax.metrics import intervals
from dre_jax.metrics.classification import compute_log_probabilities, predicted_classes
from dre_jax.metrics.intervals import NORMAL_QUANTILE, Estimate
from dre_jax.metrics.specs import Predictions

_BIN_COUNT = 15


def estimate_brier(predictions: Predictions) -> Estimate:
    """Estimates the Brier score: in [0, 1] for two classes, in [0, 2] for more."""
    errors = np.exp(compute_log_probabilities(predictions.outputs))
    errors[np.arange(len(errors)), predictions.labels] -= 1
    halved = intervals.estimate_bounded_mean(np.vecdot(errors, errors) / 2, predictions.units)
    return halved if errors.shape[1] == 2 else Estimate(*(2 * bound for bound in halved))


def estimate_ece(predictions: Predictions) -> Estimate:
    """Estimates the expected calibration error in 15 equal bins of confidence (Guo et al., 2017).

    Sampling noise in each bin adds to the estimate, so the lower bound subtracts its expectation.
    """
    outputs, units = predictions.outputs, predictions.units
    confidences = np.exp(compute_log_probabilities(outputs).max(1))
    if np.isnan(confidences).any():
        return Estimate(np.nan)
    gaps = ((predicted_classes(outputs) == predictions.labels) - confidences) / len(outputs)
    bins = np.ceil(confidences * _BIN_COUNT).astype(int)
    ece = float(np.abs(np.bincount(bins, gaps)).sum())

    def compute_variance(is_selected: np.ndarray) -> float:
        selected_gaps = gaps[is_selected]
        sums = intervals.sum_by_unit(selected_gaps, None if units is None else units[is_selected])
        return np.sum(sums**2)

    variances = np.array([compute_variance(bins == index) for index in np.unique(bins)])
    bias = np.sqrt(2 / np.pi * variances).sum()
    # As in Wilson's interval, the last term allows for errors that the sample does not contain.
    unobserved = NORMAL_QUANTILE**2 / (2 * intervals.compute_kish_count(np.ones(len(gaps)), units))
    margin = np.hypot(NORMAL_QUANTILE * np.sqrt(variances.sum()), unobserved)
    low, high = np.clip([ece - bias - margin, ece + margin + unobserved], 0, 1).tolist()
    return Estimate(ece, low, high)
