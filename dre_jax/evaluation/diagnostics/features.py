"""Detects the columns of a table or grid that copy the target."""

import math
from collections.abc import Iterator

import numpy as np

from dre_jax import tasks
from dre_jax.data.dataset import Dataset

_MAX_SAMPLED_ROWS, _MAX_SAMPLED_VALUES = 20_000, 10_000_000
_MIN_MINORITY_ROWS, _MIN_ROWS_PER_VALUE = 5, 5

# The errors of a prediction from one column, as a fraction of those of a prediction from none.
_MAX_RELATIVE_ERRORS, _MAX_RELATIVE_VARIANCE = 0.05, 0.01


def _iterate_columns(data: Dataset) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each column's name and values. The features `column=category` form one column."""
    x, indices_by_name = tasks.take_center(data.inputs()), dict[str, list[int]]()
    for index, feature in enumerate(data.features):
        is_indicator = np.isin(x[:, index], (0, 1)).all()
        name = feature.partition("=")[0] if is_indicator else feature
        indices_by_name.setdefault(name, []).append(index)
    for name, indices in indices_by_name.items():
        yield name, x[:, indices] @ np.arange(1, len(indices) + 1)


def _determines_class(codes: np.ndarray, labels: np.ndarray) -> bool:
    class_counts = np.bincount(labels)
    baseline_errors = len(labels) - class_counts.max()
    if baseline_errors < _MIN_MINORITY_ROWS:
        return False
    if len(codes) >= _MIN_ROWS_PER_VALUE * (codes.max() + 1):
        cells, counts = np.unique_counts(codes * len(class_counts) + labels)
        majority_counts = np.zeros(codes.max() + 1, np.int64)
        np.maximum.at(majority_counts, cells // len(class_counts), counts)
        return len(labels) - majority_counts.sum() <= _MAX_RELATIVE_ERRORS * baseline_errors
    # If thresholds separate the classes, the class changes only at those along the sorted column.
    change_count = np.count_nonzero(np.diff(labels[np.argsort(codes, kind="stable")]))
    threshold_count = np.count_nonzero(class_counts) - 1
    random_excess = float(len(labels) - np.sum(class_counts**2) / len(labels) - threshold_count)
    excess = int(change_count - threshold_count)
    return random_excess >= _MIN_MINORITY_ROWS and excess <= _MAX_RELATIVE_ERRORS * random_excess


def _determines_target(codes: np.ndarray, targets: np.ndarray) -> bool:
    """Returns whether the target is nearly monotonic in the column, or constant at each value."""
    if not (np.ptp(codes) and np.ptp(targets)):
        return False
    if len(codes) >= _MIN_ROWS_PER_VALUE * (codes.max() + 1):
        residuals = targets - (np.bincount(codes, targets) / np.bincount(codes))[codes]
        return residuals.var() <= _MAX_RELATIVE_VARIANCE * targets.var()
    correlation = np.corrcoef(codes, np.unique_inverse(targets).inverse_indices)[0, 1]
    return 1 - correlation**2 <= _MAX_RELATIVE_VARIANCE


def diagnose_features(data: Dataset, min_rows: int = 30) -> list[str]:
    """Names each column from which alone the target can be predicted almost without error.

    In fewer than `min_rows` rows, a merely strong predictor often makes no error by chance.
    """
    if not data.features or len(data) < min_rows:
        return []
    row_count = min(_MAX_SAMPLED_ROWS, _MAX_SAMPLED_VALUES // math.prod(data.example_shape))
    data = data.sample(max(row_count, min_rows))
    determines_labels = _determines_class if data.classes else _determines_target
    return [
        f"The feature {name!r} alone predicts the target almost exactly, so it may be a copy of "
        "it. If it is not known at prediction time, list the other columns in data.features."
        for name, values in _iterate_columns(data)
        if determines_labels(np.unique_inverse(values).inverse_indices, data.labels)
    ]
