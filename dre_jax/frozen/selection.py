"""Chooses among linear heads on validation data, and calibrates the chosen one."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from dre_jax.data.dataset import Dataset
from dre_jax.frozen import calibration
from dre_jax.frozen.encoder import Encoder
from dre_jax.frozen.linear_head import L2_WEIGHTS, LinearHead
from dre_jax.training.selection import score_outputs


class Validation(NamedTuple):
    """The data and the criterion of selection.

    Attributes:
        weights: The weight of each example in the calibration loss.
        metric: See `score_outputs`.
    """

    data: Dataset
    weights: np.ndarray
    metric: str = ""
    positive_class: str = ""


class Candidate(NamedTuple):
    """A calibrated head and its validation results.

    Attributes:
        record: Its hyperparameters and validation metrics, as under `selected` in `results.json`.
    """

    encoder: Encoder
    head: LinearHead
    logits: np.ndarray
    score: float
    loss: float
    record: dict[str, Any]


def list_candidates(
    encoder: Encoder,
    heads: LinearHead,
    logits: np.ndarray,
    validation: Validation,
    settings: Mapping[str, Any] = {},
) -> Iterator[Candidate]:
    """Yields a candidate for each L2 weight, given the validation `logits` of `heads`."""
    data, weights, metric, positive_class = validation
    for index, l2 in enumerate(L2_WEIGHTS):
        scale, loss = calibration.fit_scale(logits[index], data.labels, weights)
        score, record = score_outputs(scale * logits[index], data, metric, positive_class)
        record = {"step": 0, **record, "pooling": encoder.pooling, "l2": l2, **settings}
        head = heads.select(index).rescale(scale)
        yield Candidate(encoder, head, scale * logits[index], score, loss, record)


def select_best(candidates: Iterable[Candidate]) -> Candidate:
    """Returns the candidate with the best score and, among those, the lowest loss."""
    return max(candidates, key=lambda candidate: (candidate.score, -candidate.loss))
