"""Splits a data set for training, model selection and testing."""

import dataclasses
from typing import NamedTuple

import numpy as np

from dre_jax.core.errors import UserError, lookup_choice
from dre_jax.data import names, published_splits
from dre_jax.data.dataset import SPLIT_NAMES, Dataset
from dre_jax.data.stratification import sample_units
from dre_jax.data.units import find_units

FRACTION = 0.2
"""The default size of the validation set, and of the in-domain test set."""

# The first three are the indices into `SPLIT_NAMES`.
_TRAIN, _VALIDATION, _TEST, _HELD_OUT, _EXCLUDED = range(5)
_PART_NAMES = ("training set", "validation set", "test set", "held-out domain")


class Splits(NamedTuple):
    """The training and validation sets, and the in-domain and out-of-domain test sets."""

    train: Dataset
    validation: Dataset
    in_domain: Dataset
    out_of_domain: Dataset | None


class _Partition:
    """Assigns each example to a part, starting from its declared split or the training set."""

    def __init__(self, data: Dataset, seed: int) -> None:
        self.data, self.units, self.rng = data, find_units(data), np.random.default_rng(seed)
        self.parts = np.full(len(data), _TRAIN, np.int8)
        self.notes: list[str] = []
        if data.splits is not None and has_declared_splits(data):
            self.parts[:] = np.maximum(data.splits, _TRAIN)
            if undeclared_count := np.count_nonzero(data.splits < 0):
                self.notes.append(
                    f"{undeclared_count:,} examples have no declared split, and count as `train`."
                )

    def has_part(self, part: int) -> bool:
        return bool((self.parts == part).any())

    def exclude(self, is_excluded: np.ndarray, reason: str) -> None:
        if is_excluded.any():
            self.parts[is_excluded] = _EXCLUDED
            self.notes.append(f"{is_excluded.sum():,} examples were left out: {reason}.")

    def sample_units(self, is_eligible: np.ndarray, fraction: float) -> np.ndarray:
        """Returns the indices of a stratified sample of the examples where `is_eligible`."""
        indices = np.flatnonzero(is_eligible)
        labels = self.data.labels[indices] if self.data.classes else np.zeros(len(indices), int)
        domains = self.data.domains[indices]
        return indices[sample_units(self.units[indices], labels, domains, fraction, self.rng)]

    def move_sample(self, source: int, destination: int, fraction: float) -> None:
        self.parts[self.sample_units(self.parts == source, fraction)] = destination

    def separate_parts(self) -> None:
        """Excludes examples until no unit is in two parts. Test sets stay complete if possible."""
        for part in (_HELD_OUT, _TEST, _VALIDATION):
            is_inside, is_below = self.parts == part, self.parts < part
            is_shared = is_below & np.isin(self.units, self.units[is_inside])
            is_train = self.parts == _TRAIN
            if (is_shared & is_train).sum() > is_train.sum() / 2:
                # Too little would remain for training, so the shared units are divided.
                test_units = self.units[self.sample_units(is_shared, 1 / 3)]
                training_units = np.setdiff1d(self.units[is_shared], test_units)
                if (is_inside & ~np.isin(self.units, training_units)).any():
                    self.exclude(
                        is_inside & np.isin(self.units, training_units),
                        f"they are in the {_PART_NAMES[part]}, and share a group or their content "
                        "with training examples. If each domain numbers its groups separately, "
                        "make the group ids unique",
                    )
                    is_shared &= np.isin(self.units, test_units)
            self.exclude(
                is_shared,
                f"they share a group or are duplicates of examples in the {_PART_NAMES[part]}",
            )

    def select_part(self, part: int) -> Dataset:
        if not self.has_part(part):
            problem = (
                f"The {SPLIT_NAMES[part]} split is empty: too few independent examples "
                f"({len(self.data):,} in {self.units.max() + 1:,} groups or sets of duplicates)."
            )
            raise UserError(" ".join([problem, *self.notes]))
        notes = (*self.data.notes, *self.notes)
        return dataclasses.replace(self.data[self.parts == part], splits=None, notes=notes)


def has_declared_splits(data: Dataset) -> bool:
    """Returns whether `data` declares validation or test examples."""
    return data.splits is not None and bool((data.splits > _TRAIN).any())


def _is_published(protocol: str) -> bool:
    return lookup_choice("data.protocol", protocol, {"stratified": False, "published": True})


def resolve_test_domain(data: Dataset, test_domain: str | None, protocol: str) -> str | None:
    """Returns the domain to hold out. `""` selects the last, unless `data` declares its splits."""
    if not _is_published(protocol) and test_domain == "" and has_declared_splits(data):
        return None
    return names.resolve_test_domain(test_domain, data.domain_names)


def split_validation(data: Dataset, fraction: float, seed: int) -> tuple[Dataset, Dataset]:
    """Returns training and validation sets as `split` does. A declared test split is left out."""
    partition = _Partition(data, seed)
    if not partition.has_part(_TRAIN):  # `data` is itself a validation or test split.
        partition.parts[:] = _TRAIN
    partition.separate_parts()
    if not partition.has_part(_VALIDATION):
        partition.move_sample(_TRAIN, _VALIDATION, fraction)
    return partition.select_part(_TRAIN), partition.select_part(_VALIDATION)


def split(
    data: Dataset,
    test_domain: str | None = None,
    seed: int = 0,
    *,
    in_domain_test: str = "",
    protocol: str = "stratified",
) -> Splits:
    """Holds out `test_domain`, and splits the rest 60/20/20 for training, validation and testing.

    The split is stratified by class within each domain. Examples that are connected by a group or
    by identical content are never in two splits. Declared splits (`data.splits`) are kept: a
    missing validation set is drawn from `train`, and a missing test set from `validation`.

    Example:
        >>> splits = dj.data.split(dj.data.scenes(per_site=20), "new_site")
        >>> [len(part) for part in splits]
        [36, 12, 12, 20]

    Args:
        in_domain_test: A domain that is a test set from the training distribution. It becomes
            `in_domain`, and the other domains are split 80/20.
        protocol: `"published"` is the papers' procedure: a random 80/20 split that ignores
            declared splits, in which `in_domain` is the validation set if a domain is held out.
    """
    if len(data.classes) == 1:
        raise UserError(f"data must have at least two classes, got one class, {data.classes[0]!r}.")
    test_domain = resolve_test_domain(data, test_domain, protocol)
    if _is_published(protocol):
        return _split_published(data, test_domain, seed, in_domain_test)
    partition = _Partition(data, seed)
    if in_domain_test:
        is_in_domain = _find_domain(data, in_domain_test)
        partition.exclude(
            (partition.parts == _TEST) & ~is_in_domain, "data.in_domain_test replaces `test`"
        )
        partition.parts[is_in_domain] = _TEST
    if test_domain is not None:
        partition.parts[_find_domain(data, test_domain)] = _HELD_OUT
    if in_domain_test and not partition.has_part(_TEST):
        raise UserError(f"in_domain_test must differ from test_domain, got {in_domain_test!r}.")
    if not partition.has_part(_TRAIN):
        raise UserError(
            "The training split is empty: every example is declared or held out for testing."
        )
    partition.separate_parts()
    fraction = FRACTION
    if not partition.has_part(_TEST) and partition.has_part(_VALIDATION):
        partition.move_sample(_VALIDATION, _TEST, 0.5)
        if partition.has_part(_TEST):
            partition.notes.append("No `test` split is declared, so half of `val` is the test set.")
    if not partition.has_part(_TEST):
        partition.move_sample(_TRAIN, _TEST, fraction)
        fraction /= 1 - fraction
    if not partition.has_part(_VALIDATION):
        partition.move_sample(_TRAIN, _VALIDATION, fraction)
    train, validation, in_domain = map(partition.select_part, (_TRAIN, _VALIDATION, _TEST))
    _check_labels_vary(train)
    out_of_domain = None if test_domain is None else partition.select_part(_HELD_OUT)
    return Splits(train, validation, in_domain, out_of_domain)


def select_test_sets(data: Dataset, test_domain: str | None) -> tuple[Dataset, Dataset | None]:
    """Returns the in-domain and out-of-domain test sets for a model that was trained elsewhere.

    The former is the declared `test` split, else `validation`, else all of the other domains.
    """
    out_of_domain = None
    if test_domain is not None:
        is_held_out = _find_domain(data, test_domain)
        data, out_of_domain = data[~is_held_out], data[is_held_out]
    if data.splits is not None and has_declared_splits(data):
        data = data[data.splits == data.splits.max()]
    return data, out_of_domain


def _check_labels_vary(train: Dataset) -> None:
    if np.ptp(train.labels):
        return
    if train.classes:
        raise UserError(
            "The training split must have at least two classes, got one class, "
            f"{train.classes[train.labels[0]]!r}. Check the labels and data.test_domain."
        )
    raise UserError(f"The regression target is constant in all {len(train):,} training examples.")


def _find_domain(data: Dataset, domain: str) -> np.ndarray:
    is_held_out = data.domains == names.find_index("domain", domain, data.domain_names)
    if is_held_out.all() or not is_held_out.any():
        raise UserError(
            f"Holding out the domain {domain!r} leaves an empty split: it has "
            f"{is_held_out.sum()} of the {len(data)} examples."
        )
    return is_held_out


def _split_published(
    data: Dataset, test_domain: str | None, seed: int, in_domain_test: str
) -> Splits:
    note = "data.protocol=published: the split is random, and not stratified"
    if has_declared_splits(data):
        note += "; the declared splits are ignored"
    if test_domain is not None and not in_domain_test:
        note += "; in-domain scores are those of the validation set, which selected the model"
    data = dataclasses.replace(data, splits=None, notes=(*data.notes, f"{note}."))
    in_domain = out_of_domain = None
    if test_domain is not None:
        is_held_out = _find_domain(data, test_domain)
        data, out_of_domain = data[~is_held_out], data[is_held_out]
    if in_domain_test:
        is_held_out = _find_domain(data, in_domain_test)
        data, in_domain = data[~is_held_out], data[is_held_out]
    fraction = FRACTION
    if in_domain is None and out_of_domain is None:
        data, in_domain = published_splits.split_validation(data, fraction, seed + 1)
        fraction /= 1 - fraction
    train, validation = published_splits.split_validation(data, fraction, seed)
    return Splits(train, validation, in_domain or validation, out_of_domain)
