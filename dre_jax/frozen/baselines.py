"""ERM, GroupDRO and DFR for a linear head on cached features."""

import numpy as np

from dre_jax.data.dataset import Dataset
from dre_jax.data.sampler import index_groups
from dre_jax.frozen import calibration
from dre_jax.frozen.encoder import Encoder
from dre_jax.frozen.linear_head import (
    L2_WEIGHTS,
    LinearHead,
    assign_folds,
    balance_weights,
    fit_linear_heads,
)
from dre_jax.frozen.selection import Candidate, Validation, list_candidates, select_best

_GROUP_DRO_ROUNDS = 12
_DFR_FOLDS = 4


def fit_erm_head(
    encoder: Encoder, data: Dataset, weights: np.ndarray, validation: Validation
) -> Candidate:
    """Minimizes the weighted cross-entropy."""
    heads = fit_linear_heads(encoder.encode(data), data.labels, len(data.classes), weights)
    logits = heads.apply(encoder.encode(validation.data))
    return select_best(list_candidates(encoder, heads, logits, validation))


def fit_group_dro_head(
    encoder: Encoder, data: Dataset, grouping: str, validation: Validation
) -> Candidate:
    """Minimizes the largest group loss, by exponentiated gradient ascent on the group weights."""
    features, groups = encoder.encode(data), index_groups(data, grouping)
    counts = np.bincount(groups)
    group_weights = np.full((len(L2_WEIGHTS), len(counts)), 1 / len(counts))
    for _ in range(_GROUP_DRO_ROUNDS):
        weights = (group_weights / counts)[:, groups].astype(np.float32)
        heads = fit_linear_heads(features, data.labels, len(data.classes), weights)
        losses = -calibration.log_softmax(heads.apply(features))[:, range(len(data)), data.labels]
        risks = np.stack([np.bincount(groups, row) / counts for row in losses])
        group_weights *= np.exp(risks / np.maximum(risks.max(-1, keepdims=True), 1e-12))
        group_weights /= group_weights.sum(-1, keepdims=True)
    logits = heads.apply(encoder.encode(validation.data))
    return select_best(list_candidates(encoder, heads, logits, validation))


def fit_dfr_head(encoder: Encoder, data: Dataset, seed: int) -> Candidate:
    """Retrains the head on held-out `data`, balanced over class x domain x subgroup.

    The L2 weight maximizes the cross-validated worst-group accuracy.

    References:
        Kirichenko, Izmailov and Wilson, "Last layer re-training is sufficient for robustness to
        spurious correlations", ICLR 2023.
    """
    features, groups = encoder.encode(data), index_groups(data, "group").astype(np.int64)
    if data.subgroups is not None:
        groups = groups * len(data.subgroup_names) + data.subgroups

    def fit_heads(rows: np.ndarray | slice) -> LinearHead:
        weights = balance_weights(groups[rows])
        return fit_linear_heads(features[rows], data.labels[rows], len(data.classes), weights)

    folds = assign_folds(data, _DFR_FOLDS, seed)
    logits = np.empty((len(L2_WEIGHTS), len(data), len(data.classes)), np.float32)
    for fold in range(folds.max() + 1):
        logits[:, folds == fold] = fit_heads(folds != fold).apply(features[folds == fold])
    validation = Validation(data, balance_weights(groups), "worst_group_accuracy")
    return select_best(list_candidates(encoder, fit_heads(slice(None)), logits, validation))
