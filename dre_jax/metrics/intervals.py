"""Estimates with 95% confidence intervals, in closed form. They run on the host, in NumPy.

`units` holds the sampling unit of each example, such as its patient. Examples of one unit may be
correlated, and units are independent. With `None`, each example is its own unit.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

TAIL_PROBABILITY = 0.025
NORMAL_QUANTILE = 1.959963984540054

_MAX_POISSON_COUNT = 3


class Estimate(NamedTuple):
    """A value and the bounds of its 95% interval. NaN means undefined."""

    value: float
    low: float = np.nan
    high: float = np.nan


class Proportions(NamedTuple):
    """The mean of values in [0, 1] in each of several slices of a data set.

    Attributes:
        values: The means.
        counts: The numbers of examples.
        effective_counts: The numbers of independent binary trials that have the same variance.
    """

    values: np.ndarray
    counts: np.ndarray
    effective_counts: np.ndarray


def sum_by_unit(values: np.ndarray, units: np.ndarray | None) -> np.ndarray:
    """Returns the sum of `values` in each unit that occurs."""
    if units is None:
        return values
    return np.bincount(np.unique_inverse(units).inverse_indices, values)


def compute_kish_count(weights: np.ndarray, units: np.ndarray | None) -> float:
    """Returns `(sum w)^2 / sum w^2` of the units' total weights: their number, if all are equal."""
    unit_weights = sum_by_unit(weights, units)
    return float(unit_weights.sum() ** 2 / np.sum(unit_weights**2))


def _compute_effective_count(
    value: np.ndarray | float, variance: np.ndarray | float, kish_count: np.ndarray | float
) -> np.ndarray:
    """Returns `value * (1 - value) / variance`, with pseudo-units at 0 and 1 added to both terms.

    They stand for rare units that a small sample may not contain, such as a patient whose images
    are all misclassified. The result is `kish_count` for independent binary values, and for a
    `value` of 0 or 1.
    """
    pseudo_variance = (value**2 + (1 - value) ** 2) / kish_count
    return np.divide(value * (1 - value) + pseudo_variance, variance + pseudo_variance / kish_count)


def compute_wilson_bounds(value: ArrayLike, count: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Returns the modified Wilson interval of a proportion (Brown, Cai and DasGupta, 2001).

    Within three events of 0 or 1, where Wilson's coverage falls to 84%, it uses a Poisson bound.
    """
    from scipy import special  # Slow to import.

    value, count = np.asarray(value, np.float64), np.asarray(count, np.float64)
    shrinkage = NORMAL_QUANTILE**2 / count

    def compute_lower_bound(rate: np.ndarray) -> np.ndarray:
        radius = np.sqrt(shrinkage * rate * (1 - rate) + shrinkage**2 / 4)
        wilson = (rate + shrinkage / 2 - radius) / (1 + shrinkage)
        event_count = np.round(rate * count)
        poisson = special.gammaincinv(event_count, 2 * TAIL_PROBABILITY) / count
        is_rare = (event_count <= _MAX_POISSON_COUNT) & (rate < 1)
        return np.clip(
            np.where(is_rare, np.minimum(wilson, np.nan_to_num(poisson)), wilson), 0, rate
        )

    return compute_lower_bound(value), 1 - compute_lower_bound(1 - value)


def estimate_bounded_statistic(
    value: float, influences: np.ndarray, kish_count: float, units: np.ndarray | None
) -> Estimate:
    """Returns Wilson's interval at the effective sample size, for a statistic in [0, 1].

    Args:
        value: The statistic.
        influences: Each example's first-order contribution to the error of `value`.
        kish_count: The sample size to assume if the examples show no variance.
        units: The sampling unit of each example.
    """
    value = float(np.clip(value, 0, 1))
    variance = np.sum(sum_by_unit(influences, units) ** 2)
    low, high = compute_wilson_bounds(value, _compute_effective_count(value, variance, kish_count))
    return Estimate(value, float(low), float(high))


def estimate_bounded_mean(
    values: np.ndarray, units: np.ndarray | None = None, weights: np.ndarray | None = None
) -> Estimate:
    """Estimates the weighted mean of values in [0, 1]; by Wilson's interval, if they are binary."""
    weights = np.ones(len(values)) if weights is None else weights
    mean = np.average(values, weights=weights)
    influences = weights * (values - mean) / weights.sum()
    return estimate_bounded_statistic(mean, influences, compute_kish_count(weights, units), units)


def estimate_mean(values: np.ndarray, units: np.ndarray | None = None) -> Estimate:
    """Estimates the mean of unbounded values. One unit gives no interval.

    The interval is Student's with a jackknife variance over units, extended on the side of the
    longer tail by the skewness correction of Hall (1992).
    """
    from scipy import special

    mean, sizes = float(values.mean()), sum_by_unit(np.ones(len(values)), units)
    if len(sizes) < 2 or not np.isfinite(mean):
        return Estimate(mean)
    deviations = sum_by_unit(values - mean, units) / (len(values) - sizes)
    square_sum = np.sum(deviations**2)
    if not square_sum > 0:
        return Estimate(mean, mean, mean)
    standard_error = np.sqrt(square_sum * (1 - 1 / len(sizes)))
    degrees_of_freedom = max(compute_kish_count(sizes, None) - 1, 1)
    quantiles = special.stdtrit(degrees_of_freedom, 1 - TAIL_PROBABILITY) * np.array([1, -1])
    skewness = np.sum(deviations**3) / square_sum**1.5
    root = np.cbrt(1 + skewness * (quantiles - skewness / 6))
    corrected = 3 * (quantiles - skewness / 6) / (root**2 + root + 1)
    bounds = mean - standard_error * np.concatenate([quantiles, corrected])
    low = max(bounds.min(), 0) if values.min() >= 0 else bounds.min()
    return Estimate(mean, float(low), float(bounds.max()))


def compute_proportions(
    values: np.ndarray, slices: np.ndarray, units: np.ndarray | None = None
) -> Proportions:
    """Averages values in [0, 1] by slice. `slices` holds consecutive indices that all occur."""
    counts = np.bincount(slices)
    means = np.bincount(slices, values) / counts
    residuals, sizes, cell_slices = values - means[slices], np.ones(len(values)), slices
    if units is not None:
        cells = np.unique_all(np.unique_inverse(units).inverse_indices * len(counts) + slices)
        residuals = np.bincount(cells.inverse_indices, residuals)
        sizes, cell_slices = cells.counts.astype(np.float64), slices[cells.indices]
    variances = np.bincount(cell_slices, residuals**2) / counts**2
    kish_counts = counts**2 / np.bincount(cell_slices, sizes**2)
    return Proportions(means, counts, _compute_effective_count(means, variances, kish_counts))


def estimate_minimum(values: np.ndarray, effective_counts: np.ndarray) -> Estimate:
    """Estimates the smallest of several proportions.

    The lower bound is the smallest of their lower bounds. The observed minimum is biased
    downwards, so the upper bound is the smallest of simultaneous Clopper-Pearson bounds.
    """
    from scipy import special

    successes, failures = values * effective_counts, (1 - values) * effective_counts
    highs = special.betaincinv(successes + 1, failures, 1 - TAIL_PROBABILITY / len(values))
    low = compute_wilson_bounds(values, effective_counts)[0].min()
    return Estimate(float(values.min()), float(low), float(np.where(failures, highs, 1).min()))


def estimate_difference(first: Estimate, second: Estimate) -> Estimate:
    """Estimates `first - second` of independent samples by MOVER (Zou and Donner, 2008).

    With Wilson intervals, this is Newcombe's interval for a difference of proportions.
    """
    difference = first.value - second.value
    return Estimate(
        difference,
        difference - float(np.hypot(first.value - first.low, second.high - second.value)),
        difference + float(np.hypot(first.high - first.value, second.value - second.low)),
    )
