"""Aggregates metric values into the estimates and intervals of `results.json`."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from dre_jax.data.dataset import Dataset
from dre_jax.metrics import intervals
from dre_jax.metrics.intervals import Estimate
from dre_jax.metrics.registry import METRICS

MIN_UNIT_COUNT = 10
"""The number of independent examples below which no comparison is stated."""


class MetricValues(NamedTuple):
    """The per-example values of a metric.

    Attributes:
        values: The values, with the example on axis 0.
        random: The values of random maps of the same examples.
        indices: The indices of the examples in their data set, if only some have a value.
    """

    values: np.ndarray | Array
    random: np.ndarray | Array | None = None
    indices: np.ndarray | None = None


def count_units(units: np.ndarray | None, example_count: int) -> int:
    """Returns the number of independent units among `example_count` examples."""
    return example_count if units is None else len(np.unique(units))


class Scores:
    """The results on one data set.

    Args:
        example_count: The size of the data set.
        rng: The generator of bootstrap resamples.
    """

    def __init__(self, example_count: int, rng: np.random.Generator) -> None:
        self.results: dict[str, Any] = {"count": example_count, "intervals": {}, "examples": {}}
        self.estimates: dict[str, Estimate] = {}
        self.rng = rng

    def set_entry(self, section: str, name: str, value: Any) -> None:
        """Sets `results[section][name]`."""
        self.results.setdefault(section, {})[name] = value

    def add_estimate(
        self, name: str, estimate: Estimate, example_count: int, unit_count: int
    ) -> None:
        """Records a metric, unless it is undefined."""
        if not np.isfinite(estimate.value):
            return
        self.results[name], self.estimates[name] = estimate.value, estimate
        self.set_entry("examples", name, example_count)
        self.set_entry("units", name, unit_count)
        self.results["intervals"].update(encode_interval(name, estimate))

    def add_mean(self, name: str, metric_values: MetricValues, data: Dataset) -> None:
        """Records the mean over examples of `data`. An unregistered metric must be in [0, 1]."""
        values, random, indices = metric_values
        values = np.asarray(values, np.float64)
        units = (data if indices is None else data[indices]).groups
        spec = METRICS.get(name)
        is_bounded = spec is None or spec.is_bounded or spec.is_percentage
        estimate_fn = intervals.estimate_bounded_mean if is_bounded else intervals.estimate_mean
        unit_count = count_units(units, len(values))
        self.add_estimate(name, estimate_fn(values, units), len(values), unit_count)
        if random is not None and name in self.results:
            self.set_entry("random", name, float(np.mean(np.asarray(random))))


def encode_interval(name: str, estimate: Estimate) -> dict[str, list[float]]:
    """Returns the entry of `intervals` for `estimate`; none if its bounds are undefined."""
    return {name: [estimate.low, estimate.high]} if np.isfinite(estimate).all() else {}


def compute_drop(in_domain: Scores, out_of_domain: Scores) -> dict[str, Any]:
    """Returns each metric in domain minus out of domain, with its interval."""
    drop: dict[str, Any] = {"intervals": {}}
    for name, estimate in in_domain.estimates.items():
        if name in out_of_domain.estimates:
            difference = intervals.estimate_difference(estimate, out_of_domain.estimates[name])
            drop[name] = difference.value
            drop["intervals"] |= encode_interval(name, difference)
    return drop
