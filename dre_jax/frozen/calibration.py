"""Temperature scaling (Guo et al., 2017). A strong L2 penalty makes a head underconfident."""

from typing import NamedTuple

import numpy as np

_SCALES = 2.0 ** np.arange(-4, 6.1, 0.25)


class ScaleFit(NamedTuple):
    """An inverse temperature, and the cross-entropy that it gives."""

    scale: float
    loss: float


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def fit_scale(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> ScaleFit:
    """Returns the factor on `logits` that minimizes their weighted cross-entropy.

    The labels are smoothed by one pseudo-count, as in Platt scaling, so that the factor stays
    finite if every prediction is correct.
    """
    count, num_classes = logits.shape
    targets = (count * np.eye(num_classes)[labels] + 1 / num_classes) / (count + 1)
    losses = [-weights @ np.sum(targets * log_softmax(scale * logits), -1) for scale in _SCALES]
    return ScaleFit(float(_SCALES[np.argmin(losses)]), float(min(losses)))
