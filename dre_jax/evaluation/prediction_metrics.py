"""The metrics that need only the model's outputs."""

import numpy as np

from dre_jax import metrics
from dre_jax.core.errors import UserError, lookup_choice
from dre_jax.data import names
from dre_jax.data.dataset import Dataset
from dre_jax.evaluation import group_scores
from dre_jax.evaluation.scores import Scores, count_units
from dre_jax.metrics.registry import METRICS
from dre_jax.metrics.specs import PredictionMetric, Predictions

_MAX_CONFUSION_CLASSES = 100
_MAX_LISTED_CONFUSIONS = 100


def list_task_metrics(data: Dataset) -> dict[str, PredictionMetric]:
    """Returns the metrics of predictions that apply to the task of `data`, by name."""
    task = "classification" if data.classes else "regression"
    return {
        name: spec.computation
        for name, spec in METRICS.items()
        if isinstance(spec.computation, PredictionMetric) and spec.computation.task == task
    }


def find_positive_class(data: Dataset, positive_class: str | int | None) -> int | None:
    """Returns the index of the class named `positive_class`; by default, the second of two."""
    if positive_class is None or positive_class == "":
        return 1 if len(data.classes) == 2 else None
    if not data.classes:
        raise UserError(f"positive_class must be unset for regression, got {positive_class!r}.")
    return names.find_index("positive_class", str(positive_class), data.classes)


def _make_predictions(
    outputs: np.ndarray, data: Dataset, positive_class: str | int | None
) -> Predictions:
    if outputs.ndim != 2 or len(outputs) != len(data):
        raise UserError(f"outputs must have shape ({len(data)}, K), got {outputs.shape}.")
    labels, positive_index = data.labels, find_positive_class(data, positive_class)
    if not data.classes:
        outputs, labels = (data.target_scale * x.astype(np.float64) for x in (outputs, labels))
    return Predictions(outputs, labels, data.domains, data.subgroups, None, positive_index)


def compute_task_metric(
    name: str, outputs: np.ndarray, data: Dataset, positive_class: str | int | None = None
) -> float:
    """Returns the metric `name` of the outputs `[N, K]`, or NaN where it is undefined.

    `METRICS[name].higher_is_better` gives its direction.
    """
    metric = lookup_choice("task metric", name, list_task_metrics(data))
    return metric.estimate(_make_predictions(np.asarray(outputs), data, positive_class)).value


def score_predictions(
    scores: Scores, outputs: np.ndarray, data: Dataset, positive_class: str | int | None = None
) -> None:
    """Adds every task metric of the outputs `[N, K]`, their baseline, and the scores by group."""
    predictions = _make_predictions(outputs, data, positive_class)._replace(units=data.groups)
    unit_count = count_units(predictions.units, len(data))
    for name, metric in list_task_metrics(data).items():
        scores.add_estimate(name, metric.estimate(predictions), len(data), unit_count)
    scores.results["baseline"] = _score_constant_predictor(predictions.labels, data.classes)
    if predictions.positive_class is not None:
        scores.results["positive_class"] = data.classes[predictions.positive_class]
    if data.classes:
        _score_classes(scores, outputs, data)
    scores.results |= group_scores.score_groups(predictions, data)


def _score_constant_predictor(labels: np.ndarray, classes: tuple[str, ...]) -> dict:
    """Scores the best constant prediction for `labels`: their majority class, or their median."""
    if not classes:
        return {"mae": float(np.abs(labels - np.median(labels)).mean())}
    counts = np.bincount(labels)
    return {
        "class": classes[counts.argmax()],
        "accuracy": float(counts.max() / len(labels)),
        "balanced_accuracy": 1 / int(np.count_nonzero(counts)),
    }


def _score_classes(scores: Scores, outputs: np.ndarray, data: Dataset) -> None:
    class_count = len(data.classes)
    predicted = metrics.predicted_classes(outputs)
    counts = metrics.confusion(data.labels, predicted, max(class_count, outputs.shape[1]))
    for index, name in enumerate(data.classes):
        if total := counts[index].sum():
            scores.set_entry("per_class_accuracy", name, float(counts[index, index] / total))
    counts = counts[:class_count, :class_count]
    if class_count <= _MAX_CONFUSION_CLASSES:
        scores.results["confusion"] = counts.tolist()
        return
    np.fill_diagonal(counts, 0)
    cells = np.argwhere(counts)
    order = np.argsort(-counts[*cells.T], kind="stable")[:_MAX_LISTED_CONFUSIONS]
    scores.results["top_confusions"] = [
        {"label": data.classes[i], "prediction": data.classes[j], "count": int(counts[i, j])}
        for i, j in cells[order]
    ]
