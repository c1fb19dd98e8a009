"""`dre_masked` for a linear head, where its logit consistency is a quadratic penalty."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from dre_jax.data.dataset import Dataset
from dre_jax.frozen.background import balance_conflicts, fit_background_model
from dre_jax.frozen.baselines import fit_erm_head
from dre_jax.frozen.encoder import Encoder
from dre_jax.frozen.linear_head import fit_linear_heads
from dre_jax.frozen.masks import MaskSource
from dre_jax.frozen.selection import Candidate, Validation, list_candidates, select_best

_MAX_PAIRS = 2048
_CONSISTENCY_FACTORS = (0.1, 1.0)
_ACCURACY_TOLERANCE = 0.03


def _fit_candidates(
    encoder: Encoder,
    data: Dataset,
    weights: np.ndarray,
    offsets: np.ndarray | None,
    validation: Validation,
    arguments: Mapping[str, Any],
) -> Iterator[Candidate]:
    """Yields a head for each weight of the consistency and each L2 weight."""
    features, validation_features = encoder.encode(data), encoder.encode(validation.data)
    indices, counterfactuals = encoder.encode_counterfactuals(data, _MAX_PAIRS)
    pair_weights = arguments["counterfactual_task"] * weights[indices] / weights[indices].sum()
    weights, num_classes = np.concatenate([weights, pair_weights]), len(data.classes)
    for consistency in sorted({f * arguments["consistency"] for f in _CONSISTENCY_FACTORS}):
        heads = fit_linear_heads(
            np.concatenate([features, counterfactuals]),
            np.concatenate([data.labels, data.labels[indices]]),
            num_classes,
            weights / weights.sum(),
            offsets=None if offsets is None else np.pad(offsets, ((0, len(indices)), (0, 0))),
            differences=features[indices] - counterfactuals,
            consistency=2 * consistency / (num_classes * weights.sum()),
        )
        settings = {"consistency": consistency, "background_offset": offsets is not None}
        logits = heads.apply(validation_features)
        yield from list_candidates(encoder, heads, logits, validation, settings)


def fit_masked_head(
    encoder: Encoder,
    masks: MaskSource,
    weights: np.ndarray,
    validation: Validation,
    arguments: Mapping[str, Any],
    seed: int,
) -> Candidate:
    """Fits heads with the `arguments` of `dre_masked`, and selects one.

    If the background is a shortcut, validation data probably shares it. The lowest cross-entropy
    then wins, with weights that balance the examples which contradict their background against
    the others. Otherwise there is no offset, `validation` decides as usual, and the result is
    ERM's if that is clearly more accurate.
    """
    data, background = masks.attach_masks(), fit_background_model(masks, seed)
    if background.is_shortcut:
        offsets = background.training_logits if arguments["background_offset"] else None
        validation = validation._replace(
            weights=balance_conflicts(
                validation.weights, validation.data.labels, background.predict(validation.data)
            )
        )
        candidates = _fit_candidates(encoder, data, weights, offsets, validation, arguments)
        return min(candidates, key=lambda candidate: candidate.loss)
    masked = select_best(_fit_candidates(encoder, data, weights, None, validation, arguments))
    erm = fit_erm_head(Encoder(encoder.backbone), data, weights, validation)
    masked_accuracy, erm_accuracy = (
        validation.weights @ (candidate.logits.argmax(-1) == validation.data.labels)
        for candidate in (masked, erm)
    )
    return erm if erm_accuracy > masked_accuracy + _ACCURACY_TOLERANCE else masked
