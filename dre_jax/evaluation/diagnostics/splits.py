"""Diagnostics of the domains, classes and duplicates of a run's splits."""

import dataclasses
from typing import NamedTuple

import numpy as np

from dre_jax.core.errors import format_choices
from dre_jax.data.dataset import Dataset
from dre_jax.data.splits import Splits
from dre_jax.data.units import compute_digests
from dre_jax.evaluation.diagnostics.features import diagnose_features

PART_NAMES = ("train", "validation", "in-domain test", "test")
_TRAIN, _VALIDATION, _IN_DOMAIN, _HELD_OUT = range(len(PART_NAMES))
_MAX_LISTED_NAMES = 8


class SplitExamples(NamedTuple):
    """The examples of all splits.

    Attributes:
        data: Their concatenation.
        parts: Each example's index into `PART_NAMES`.
    """

    data: Dataset
    parts: np.ndarray


def concatenate_splits(splits: Splits) -> SplitExamples:
    """Concatenates splits that are views of one source. A split that has two roles occurs once."""
    datasets = {index: data for index, data in enumerate(splits) if data is not None}
    if splits.in_domain is splits.validation:
        del datasets[_IN_DOMAIN]
    fields = ["rows", "labels", "domains", *(["groups"] if splits.train.groups is not None else [])]
    arrays = {
        name: np.concatenate([getattr(d, name) for d in datasets.values()]) for name in fields
    }
    data = dataclasses.replace(splits.train, subgroups=None, splits=None, **arrays)  # type: ignore[arg-type]
    parts = np.repeat(np.array(list(datasets), np.int8), list(map(len, datasets.values())))
    return SplitExamples(data, parts)


def find_digests(data: Dataset) -> np.ndarray | None:
    """Returns each example's content digest, or `None` if that would require reading all images."""
    has_digests = data.digests is not None or len(data.example_shape) == 1
    return compute_digests(data) if has_digests else None


def find_repeated(ids: np.ndarray) -> np.ndarray:
    """Returns the indices of the values of `ids` that occur more than once."""
    sorted_ids = np.sort(ids)
    return np.flatnonzero(np.isin(ids, sorted_ids[1:][sorted_ids[1:] == sorted_ids[:-1]]))


def _diagnose_classes(examples: SplitExamples) -> list[str]:
    data, parts = examples
    notes = []
    cells = np.unique(data.domains.astype(np.int64) * len(data.classes) + data.labels)
    domains, labels = np.divmod(cells, len(data.classes))
    if (is_only_class := np.bincount(domains)[domains] == 1).any():
        names = (
            f"{data.domain_names[domain]} ({data.classes[label]})"
            for domain, label in zip(domains[is_only_class], labels[is_only_class], strict=True)
        )
        notes.append(
            f"These domains have only one class: {format_choices(names, _MAX_LISTED_NAMES)}. "
            "There, recognizing the domain is enough to predict the class."
        )
    is_trained = np.bincount(data.labels[parts == _TRAIN], minlength=len(data.classes)) > 0
    for part, title in ((_HELD_OUT, "held-out domain"), (_IN_DOMAIN, "in-domain test set")):
        if len(unseen := np.unique(data.labels[(parts == part) & ~is_trained[data.labels]])):
            unseen_names = format_choices(data.classes[label] for label in unseen)
            notes.append(f"These classes are in the {title} but not in training: {unseen_names}.")
    return notes


def _diagnose_duplicates(examples: SplitExamples) -> list[str]:
    data, parts = examples
    digests = find_digests(data)
    notes, is_shared = [], np.zeros(len(data), bool)
    for ids in (digests, data.groups):
        if ids is None or not len(repeated := find_repeated(ids)):
            continue
        repeated_ids, repeated_parts = ids[repeated], parts[repeated]
        if ids is digests:
            copy_count = len(repeated) - len(np.unique(repeated_ids))
            notes.append(
                f"{copy_count:,} of the {len(data):,} examples are duplicates of another. "
                "Intervals count identical examples as one observation."
            )
        for part in (_VALIDATION, _IN_DOMAIN, _HELD_OUT):
            is_fitted, is_in_part = repeated_parts < min(part, _IN_DOMAIN), repeated_parts == part
            is_shared[repeated] |= is_in_part & np.isin(repeated_ids, repeated_ids[is_fitted])
    for part, title, others in (
        (_HELD_OUT, "held-out", "training or validation"),
        (_IN_DOMAIN, "in-domain test", "training or validation"),
        (_VALIDATION, "validation", "training"),
    ):
        if shared_count := np.count_nonzero(is_shared & (parts == part)):
            notes.append(
                f"{shared_count:,} {title} examples have a duplicate or a member of their group "
                f"in {others}."
            )
    return notes


def diagnose_splits(splits: Splits) -> list[str]:
    """Returns the readers' notes, and the properties of `splits` that affect the scores."""
    train, examples = splits.train, concatenate_splits(splits)
    notes = list(train.notes)
    if not np.ptp(train.domains):
        notes.append("There is one training domain, so methods that pair examples pair within it.")
    if train.classes:
        notes += _diagnose_classes(examples)
    return notes + _diagnose_duplicates(examples) + diagnose_features(examples.data)
