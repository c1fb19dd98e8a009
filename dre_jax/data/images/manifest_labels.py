"""Reads the label column of a manifest, and rejects labels that are not classes."""

import collections
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from dre_jax.core.errors import UserError
from dre_jax.data import names
from dre_jax.data.tabular import columns, table_reader

_LABEL_SEPARATOR = re.compile(r"\s*[|;,]\s*")


def _find_multi_label(labels: Sequence[str]) -> str | None:
    """Returns a label that lists several classes, which `tench, Tinca tinca` does not."""
    parts = {
        label: frozenset(
            names.canonicalize(part.strip("[]'\"")) for part in _LABEL_SEPARATOR.split(label)
        )
        for label in labels
    }
    counts = collections.Counter(part for label_parts in parts.values() for part in label_parts)
    for label, label_parts in parts.items():
        if len(label_parts) > 1 and ("|" in label or all(counts[p] > 1 for p in label_parts)):
            return label
    return None


def read_labels(cells: pd.Series, path: Path) -> pd.Series:
    """Returns each row's class, in which equal numbers have one spelling, or `""` for none."""
    labels = columns.normalize_labels(cells)
    labels[:] = columns.merge_trailing_periods(labels.tolist())
    is_missing = table_reader.is_missing(labels)
    if labels[~is_missing].drop_duplicates().str.fullmatch("[A-Z]{2}").all():
        is_missing &= labels != "NA"  # Among codes such as `EU`, it is one more.
    labels = labels.mask(is_missing, "")
    distinct = labels[~is_missing].drop_duplicates()
    if distinct.empty:
        raise UserError(f"The column {cells.name!r} of {path} has no labels.")
    if (label := _find_multi_label(distinct.tolist())) is not None:
        raise UserError(
            f"The column {cells.name!r} of {path} looks multi-label: row "
            f"{distinct.index[distinct == label][0]} has {label!r}. Give each image one class, or "
            "name each combination without the characters |;, (as in a+b)."
        )
    is_numeric = distinct.str.fullmatch(r"-?\d+(\.\d+)?").all()
    decimals = distinct[distinct.str.contains(".", regex=False)]
    max_class_count = min(columns.MAX_CODES, max((~is_missing).sum() // 2, 2))
    if is_numeric and len(decimals) and len(distinct) > max_class_count:
        raise UserError(
            f"The labels of {path} look continuous: {len(distinct)} distinct numbers, such as "
            f"{decimals.iloc[0]} in row {decimals.index[0]}. A manifest holds classes: bin the "
            "values, or use dj.Dataset.from_arrays with float targets for regression."
        )
    return labels
