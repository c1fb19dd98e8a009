"""Matches names of classes, domains and columns regardless of case, spacing and Unicode form."""

import collections
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from dre_jax.core.errors import UserError, format_choices


def canonicalize(name: str) -> str:
    """Returns a key that is equal for names that differ only in case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def encode_names(values: Sequence[str]) -> tuple[np.ndarray, tuple[str, ...]]:
    """Returns the index of each value, and the sorted names in their most frequent spelling."""
    spellings: dict[str, str] = {}
    counts = collections.Counter(values)
    for value in sorted(counts, key=lambda value: (-counts[value], value)):
        spellings.setdefault(canonicalize(value), unicodedata.normalize("NFC", value.strip()))
    key_indices = {key: index for index, key in enumerate(sorted(spellings))}
    value_indices = {value: key_indices[canonicalize(value)] for value in counts}
    indices = np.array([value_indices[value] for value in values], np.int32)
    return indices, tuple(spellings[key] for key in key_indices)


def find_index(kind: str, name: str, names: Iterable[str]) -> int:
    """Returns the index of `name` in `names`, or raises a `UserError` that lists them."""
    names = list(names)
    keys = [canonicalize(candidate) for candidate in names]
    if canonicalize(name) not in keys:
        raise UserError(f"Unknown {kind} {name!r}. Choose from: {format_choices(names)}.")
    return keys.index(canonicalize(name))


def resolve_test_domain(test_domain: str | None, domains: Sequence[str]) -> str | None:
    """Returns the domain to hold out: `""` selects the last of several, and `"none"` none."""
    if test_domain == "":
        return domains[-1] if len(domains) > 1 else None
    if test_domain is None or (test_domain == "none" and "none" not in map(canonicalize, domains)):
        return None
    name = domains[find_index("domain", test_domain, domains)]
    if len(domains) == 1:
        raise UserError(f"test_domain={name!r} is the only domain, so it cannot be held out.")
    return name


_SPLIT_ALIASES = (
    ("train", "training"),
    ("val", "valid", "validation", "crossval", "dev"),
    ("test", "testing"),
)


def parse_split_name(name: str) -> int | None:
    """Returns the index into `SPLIT_NAMES` that `name` denotes, or `None`."""
    matches = (i for i, aliases in enumerate(_SPLIT_ALIASES) if canonicalize(name) in aliases)
    return next(matches, None)
