"""Model selection on the validation data of the training domains."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dre_jax import inference, metrics
from dre_jax.core.errors import UserError, lookup_choice
from dre_jax.core.types import Model, Variables
from dre_jax.data.dataset import Dataset
from dre_jax.evaluation.prediction_metrics import compute_task_metric, list_task_metrics
from dre_jax.metrics.registry import METRICS
from dre_jax.runtime import sharding
from dre_jax.runtime.metric_logger import LogRecord
from dre_jax.training.options import TrainOptions


class BestCheckpoint(NamedTuple):
    """The best variables so far. Its step and score are arrays, so a checkpoint can hold it."""

    variables: Variables
    step: Array
    score: Array


def check_selection_metric(name: str, data: Dataset) -> None:
    """Raises a `UserError` unless `name` is empty or a metric of the task of `data`."""
    if name:
        lookup_choice("selection_metric", name, list_task_metrics(data))


def score_outputs(
    outputs: np.ndarray, data: Dataset, metric: str = "", positive_class: str = ""
) -> tuple[float, LogRecord]:
    """Returns the selection score, for which higher is better, and its log record.

    Args:
        metric: A task metric, computed on all of `data`. By default, the mean over domains of the
            accuracy or MAE, which is logged in either case.
    """
    values = metrics.task_scores(outputs, data.labels)
    mean = float(np.mean([values[data.domains == d].mean() for d in np.unique(data.domains)]))
    score, record = mean, {"validation_accuracy": mean}
    if not data.classes:
        score, record = -mean, {"validation_mae": mean * data.target_scale}
    if metric:
        value = compute_task_metric(metric, outputs, data, positive_class or None)
        if np.isnan(value) and np.isfinite(outputs).all():
            raise UserError(f"selection_metric={metric!r} is undefined on the validation data.")
        score = value if METRICS[metric].higher_is_better else -value
        record |= {f"validation_{metric}": value, "selection_score": score}
    return score, record


def validate_model(
    model: Model, variables: Variables, data: Dataset, options: TrainOptions
) -> tuple[float, LogRecord]:
    """Returns `score_outputs` of the model's outputs on `data`."""
    outputs = inference.predict_rows(model, variables, data)
    return score_outputs(outputs, data, options.selection_metric, options.positive_class)


def update_best(
    best: BestCheckpoint, variables: Variables, step: int, score: float
) -> BestCheckpoint:
    """Returns the better of `best` and `variables`; on a tie, `variables`."""
    if not np.float32(score) >= np.asarray(best.score):
        return best
    # A copy, because the next step donates the state that these variables belong to.
    copied = jax.tree.map(jnp.copy, variables)
    return sharding.replicate(BestCheckpoint(copied, jnp.int32(step), jnp.float32(score)))
