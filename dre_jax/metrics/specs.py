"""The records that declare a metric: how it is computed, and how reports display it."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from jax import Array

from dre_jax.metrics.intervals import Estimate

type Task = Literal["classification", "regression"]


class Predictions(NamedTuple):
    """A model's outputs on a data set, with the annotations that metrics read.

    Attributes:
        outputs: Logits `[N, K]` or, for regression, predictions `[N, 1]`.
        labels: Class indices or targets `[N]`. Regression errors are in the target's units.
        domains: The domain index of each example.
        subgroups: The subgroup index of each example, if subgroups are declared.
        units: The sampling unit of each example, if some examples are not independent.
        positive_class: The class that ranking metrics score; `None` averages over classes.
    """

    outputs: np.ndarray
    labels: np.ndarray
    domains: np.ndarray
    subgroups: np.ndarray | None = None
    units: np.ndarray | None = None
    positive_class: int | None = None

    def select(self, indices: np.ndarray) -> "Predictions":
        """Returns the predictions of the examples at `indices`."""
        return Predictions._make(x[indices] if isinstance(x, np.ndarray) else x for x in self)


class PredictionMetric(NamedTuple):
    """A function of all predictions.

    Attributes:
        estimate: Returns the value and its interval; see `dre_jax.metrics.intervals`. A value of
            NaN is omitted from the results.
        task: The task to which the metric applies.
    """

    estimate: Callable[[Predictions], Estimate]
    task: Task = "classification"


class MapMean(NamedTuple):
    """The mean of a per-example score of rendered attribution maps.

    Attributes:
        score: `score(maps)`, or `score(maps, masks)` if `needs_masks`, returns `[N]`. It is
            traced by `jax.jit`.
        needs_masks: Whether it compares maps with ground-truth masks. Examples with an empty
            mask are excluded, and a table's signed attributions are passed as magnitudes.
        has_random_baseline: Whether it is also computed on random maps.
    """

    score: Callable[..., Array]
    needs_masks: bool = False
    has_random_baseline: bool = True


class MetricSpec(NamedTuple):
    """A metric of `results.json`.

    Attributes:
        title: Its name in reports.
        description: One sentence, shown under the title.
        computation: How `dj.evaluate` computes it. `None` for a metric that runs the model on
            further inputs, and so has its own procedure in `dre_jax.evaluation`.
        higher_is_better: Its direction.
        is_percentage: Whether it is a fraction that reports format as a percentage.
        is_bounded: Whether its per-example values are in [0, 1], as those of a percentage are.
        in_sweep_tables: Whether the tables of a sweep show it. The report of a run always does.
        in_summary: Whether the text summary shows it.
    """

    title: str
    description: str
    computation: PredictionMetric | MapMean | None = None
    higher_is_better: bool = True
    is_percentage: bool = False
    is_bounded: bool = False
    in_sweep_tables: bool = False
    in_summary: bool = False

    @property
    def heading(self) -> str:
        """The title, with an arrow in the direction of improvement."""
        return f"{self.title} {'↑' if self.higher_is_better else '↓'}"

    def format_value(self, value: float) -> str:
        """Formats a value as a percentage, or with three significant digits."""
        return f"{value:.1%}" if self.is_percentage else f"{value:#.3g}".rstrip(".")
