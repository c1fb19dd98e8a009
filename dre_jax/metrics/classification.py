"""Metrics of class predictions. They run on the host, in NumPy."""

import chex
import numpy as np


def predicted_classes(outputs: np.ndarray) -> np.ndarray:
    """Returns the index of the largest logit or, for a single logit, whether it is positive."""
    chex.assert_rank(outputs, 2)
    return (outputs[:, 0] > 0 if outputs.shape[1] == 1 else outputs.argmax(-1)).astype(np.int32)


def confusion(labels: np.ndarray, predicted: np.ndarray, num_classes: int) -> np.ndarray:
    """Returns counts, with a row for each true class and a column for each predicted class."""
    chex.assert_shape([labels, predicted], (len(labels),))
    cells = labels.astype(np.int64) * num_classes + predicted
    return np.bincount(cells, minlength=num_classes**2).reshape(num_classes, num_classes)


def macro_f1(counts: np.ndarray) -> float:
    """Returns the mean F1 of a confusion matrix, over the classes that have examples."""
    chex.assert_shape(counts, (len(counts), len(counts)))
    label_counts, prediction_counts = counts.sum(1), counts.sum(0)
    present = label_counts > 0
    return float(
        np.mean(2 * np.diag(counts)[present] / (label_counts + prediction_counts)[present])
    )


def compute_log_probabilities(outputs: np.ndarray) -> np.ndarray:
    """Returns the log-softmax of logits `[N, K]` in float64. A single logit gives two columns."""
    logits = np.pad(outputs, ((0, 0), (int(outputs.shape[1] == 1), 0))).astype(np.float64)
    with np.errstate(invalid="ignore"):  # Infinite logits give NaN, which callers omit.
        logits -= logits.max(1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(1, keepdims=True))
