"""A classifier that sees only the background, and the test of whether that is a shortcut."""

from typing import NamedTuple

import numpy as np

from dre_jax.data.dataset import Dataset
from dre_jax.frozen import calibration, views
from dre_jax.frozen.linear_head import LinearHead, assign_folds, balance_weights, fit_linear_heads
from dre_jax.frozen.masks import MaskSource
from dre_jax.metrics import intervals

_FOLDS = 4
_L2_WEIGHTS = (1e-3, 1e-2, 1e-1, 1.0)
_PSEUDO_COUNT = 8


class BackgroundModel(NamedTuple):
    """A class-balanced, calibrated head on the patches that are farthest from the foreground.

    Attributes:
        training_logits: The log-probabilities of the training examples, each from a head that was
            fitted without it.
        is_shortcut: See `detect_shortcut`.
    """

    masks: MaskSource
    head: LinearHead
    training_logits: np.ndarray
    is_shortcut: bool

    def predict(self, data: Dataset) -> np.ndarray:
        """Returns the logits `[N, K]` of other examples."""
        return self.head.apply(_encode_backgrounds(self.masks, self.masks.prepare_images(data)))


def _encode_backgrounds(masks: MaskSource, images: Dataset) -> np.ndarray:
    scores = masks.segmenter.score(images)
    return masks.segmenter.backbone.encode(views.encode_backgrounds, images, scores)["features"]


def balance_conflicts(
    weights: np.ndarray, labels: np.ndarray, background_logits: np.ndarray
) -> np.ndarray:
    """Divides each class's weight evenly between the examples whose background predicts their
    label and the others. A pseudo-count keeps a few examples from dominating."""
    strata = 2 * labels + (background_logits.argmax(-1) != labels)
    weights = weights * np.bincount(labels)[labels] / (np.bincount(strata)[strata] + _PSEUDO_COUNT)
    return weights / weights.sum()


def _cross_validate(
    features: np.ndarray,
    data: Dataset,
    seed: int,
    selection_weights: np.ndarray,
    offsets: np.ndarray | None = None,
) -> tuple[LinearHead, np.ndarray]:
    """Returns the mean of the folds' calibrated heads, and their out-of-fold logits."""
    folds, fold_heads = assign_folds(data, _FOLDS, seed), []
    logits = np.empty((len(_L2_WEIGHTS), len(data), len(data.classes)), np.float32)
    for fold in range(folds.max() + 1):
        rows = folds != fold
        heads = fit_linear_heads(
            features[rows],
            data.labels[rows],
            len(data.classes),
            balance_weights(data.labels[rows]),
            offsets=None if offsets is None else offsets[rows],
            l2_weights=_L2_WEIGHTS,
        )
        logits[:, ~rows] = heads.apply(features[~rows])
        fold_heads.append(heads)
    fits = [calibration.fit_scale(z, data.labels, selection_weights) for z in logits]
    index = min(range(len(fits)), key=lambda index: fits[index].loss)
    head = LinearHead(*(np.mean(parts, 0)[index] for parts in zip(*fold_heads, strict=True)))
    return head.rescale(fits[index].scale), fits[index].scale * logits[index]


def detect_shortcut(
    features: np.ndarray, data: Dataset, background_logits: np.ndarray, seed: int
) -> bool:
    """Returns whether `features` still determine the label where the background contradicts it.

    If the masks omit the real evidence, the background model has learned that evidence, and no
    model classifies its errors well. The test passes if the lower confidence bound of the
    cross-validated accuracy on those errors is closer to 1 than to chance.
    """
    is_conflict = background_logits.argmax(-1) != data.labels
    if not is_conflict.any():
        return False
    weights = balance_conflicts(balance_weights(data.labels), data.labels, background_logits)
    _, logits = _cross_validate(features, data, seed, weights, background_logits)
    weights = weights[is_conflict]
    accuracy = np.average((logits.argmax(-1) == data.labels)[is_conflict], weights=weights)
    count = intervals.compute_kish_count(weights, None)
    return bool(
        intervals.compute_wilson_bounds(accuracy, count)[0] > (1 + 1 / len(data.classes)) / 2
    )


def fit_background_model(masks: MaskSource, seed: int) -> BackgroundModel:
    """Chooses the L2 weight and the temperature by cross-validation on the training set."""
    data, backgrounds = masks.data, _encode_backgrounds(masks, masks.images)
    head, logits = _cross_validate(backgrounds, data, seed, balance_weights(data.labels))
    logits = calibration.log_softmax(logits)
    features = masks.segmenter.backbone.encode(views.encode_images, masks.images)["features"]
    return BackgroundModel(masks, head, logits, detect_shortcut(features, data, logits, seed))
