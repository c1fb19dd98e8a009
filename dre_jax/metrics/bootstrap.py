"""Bootstrap resampling, for functions of a mean that have no interval in closed form."""

from collections.abc import Callable

import chex
import numpy as np

from dre_jax.metrics.intervals import TAIL_PROBABILITY, Estimate

_MIN_RESAMPLES, _MAX_RESAMPLES = 100, 1000
_MAX_DRAWS = 10**8


def bootstrap_means(
    values: np.ndarray, rng: np.random.Generator, groups: np.ndarray | None = None
) -> np.ndarray:
    """Returns the means along axis 0 of 1,000 resamples; of 100 to 1,000 above 100,000 groups.

    Values with the same entry in `groups` are drawn together, since they are not independent.
    """
    indices = np.arange(len(values)) if groups is None else np.unique_inverse(groups)[1]
    chex.assert_shape(indices, (len(values),))
    sizes = np.bincount(indices)
    sums = np.zeros((len(sizes), *values.shape[1:]))
    np.add.at(sums, indices, values)
    resample_count = np.clip(_MAX_DRAWS // len(sizes), _MIN_RESAMPLES, _MAX_RESAMPLES)
    resamples = (rng.integers(len(sizes), size=len(sizes)) for _ in range(resample_count))
    return np.array([sums[drawn].sum(0) / sizes[drawn].sum() for drawn in resamples])


def estimate_transformed_mean(
    values: np.ndarray,
    transform: Callable[[np.ndarray], np.ndarray],
    rng: np.random.Generator,
    units: np.ndarray | None = None,
) -> Estimate:
    """Estimates `transform(values.mean(0))`, by the expanded percentile interval.

    The expansion (Hesterberg, 2015) corrects the narrow bootstrap distribution of few units.
    """
    from scipy import special  # Slow to import.

    value = float(transform(values.mean(0)))
    unit_count = len(values if units is None else np.unique(units))
    if unit_count < 2:
        return Estimate(value)
    quantile = special.stdtrit(unit_count - 1, TAIL_PROBABILITY)
    tail = special.ndtr(quantile * np.sqrt(unit_count / (unit_count - 1)))
    low, high = np.quantile(transform(bootstrap_means(values, rng, units)), [tail, 1 - tail])
    return Estimate(value, min(float(low), value), max(float(high), value))
