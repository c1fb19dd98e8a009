"""Finds the units of a data set: the sets of examples that a split must not separate."""

import hashlib
import math
from collections.abc import Iterable, Sequence

import numpy as np

from dre_jax.data import names
from dre_jax.data.dataset import Dataset

_VALUES_PER_READ = 1 << 22
_MIN_COINCIDENT_ROWS = 8
_MAX_CHANCE = 0.05


def hash_columns(columns: Iterable[np.ndarray]) -> np.ndarray:
    """Returns a 64-bit digest of each row of numeric `columns`, compared as float64."""
    digests = np.zeros(1, np.uint64)
    for column in columns:
        # Adding zero converts -0.0 to 0.0. The mixing function is that of SplitMix64.
        digests = digests ^ np.add(column, 0.0, dtype=np.float64).view(np.uint64)
        digests += np.uint64(0x9E3779B97F4A7C15)
        for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            digests ^= digests >> np.uint64(shift)
            digests *= np.uint64(multiplier)
    return digests


def _has_duplicates(values: np.ndarray) -> bool:
    values = np.sort(values)
    return bool((values[1:] == values[:-1]).any())


def hash_names(values: Iterable[str]) -> np.ndarray:
    """Returns a float for each name, which is equal for all of its spellings."""
    digests = (hashlib.sha256(names.canonicalize(value).encode()).digest()[:6] for value in values)
    return np.array([int.from_bytes(digest) for digest in digests], float)


def localize_digests(digests: np.ndarray, data: Dataset) -> np.ndarray:
    """Returns digests of the examples that are equal only within a domain and a declared split."""
    splits = np.full(len(data), -1) if data.splits is None else data.splits
    return digests ^ hash_columns([hash_names(data.domain_names)[data.domains], splits])


def _estimate_chance_counts(
    columns: Sequence[np.ndarray], first_rows: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns how often each distinct row would occur if the columns were independent.

    The second estimate excludes the row's own repetitions from the frequencies of its values.
    """
    row_count = counts.sum()
    with_copies, without_copies = np.full((2, len(counts)), float(row_count) if len(columns) else 0)
    # Columns of many values come first, since they usually end the loop.
    for column in sorted(columns, key=lambda column: -len(np.unique(column[:1000]))):
        _, values, value_counts = np.unique(column, return_inverse=True, return_counts=True)
        frequencies = value_counts[values[first_rows]]
        with_copies *= frequencies / row_count
        without_copies *= (frequencies - counts + 1) / row_count
        if with_copies.max() < _MIN_COINCIDENT_ROWS and without_copies.max() < _MAX_CHANCE:
            break
    return with_copies, without_copies


def separate_coincidences(
    digests: np.ndarray, columns: Sequence[np.ndarray], data: Dataset
) -> np.ndarray:
    """Gives distinct digests to examples that are equal by coincidence, and are not copies.

    In a table of few discrete columns, independent observations have equal features. Equal rows
    are independent if the frequencies of their values predict at least 8 of them, or if there are
    that many and their labels differ. If chance could explain a single repetition, they are
    copies only within a domain and a declared split.

    Args:
        digests: The digest of each example of `data`.
        columns: The values that `digests` cover, or none for images.
    """
    if not _has_duplicates(digests):
        return digests
    _, first_rows, patterns, counts = np.unique(
        digests, return_index=True, return_inverse=True, return_counts=True
    )
    with_copies, without_copies = _estimate_chance_counts(columns, first_rows, counts)
    has_mixed_labels = np.bincount(patterns, data.labels != data.labels[first_rows][patterns]) > 0
    is_independent = np.maximum(with_copies, has_mixed_labels * counts) >= _MIN_COINCIDENT_ROWS
    # An independent row matches only the same row of a file that has the same preceding rows.
    return np.select(
        [is_independent[patterns], (without_copies >= _MAX_CHANCE)[patterns]],
        [~np.cumsum(digests), localize_digests(digests, data)],
        digests,
    )


def compute_digests(data: Dataset) -> np.ndarray:
    """Returns a digest of each example's content, reading the inputs if `data` has no digests."""
    if data.digests is not None:
        return data.digests[data.rows]
    shape = data.example_shape
    if len(shape) == 1:
        columns = list(data.inputs().T)
        return separate_coincidences(hash_columns(columns), columns, data)
    batch_size = max(_VALUES_PER_READ // math.prod(shape), 1)
    digests = b"".join(
        hashlib.sha256(example.tobytes()).digest()[:8]
        for start in range(0, len(data), batch_size)
        for example in data.inputs(slice(start, start + batch_size))
    )
    return separate_coincidences(np.frombuffer(digests, np.uint64), (), data)


def find_units(data: Dataset) -> np.ndarray:
    """Returns each example's unit: its connected component under equal groups and equal content.

    Units are numbered in order of first occurrence, so they do not depend on the ids or digests.
    """
    keys = [
        np.unique(values, return_inverse=True)[1]
        for values in (data.groups, compute_digests(data))
        if values is not None and _has_duplicates(values)
    ]
    if not keys:
        return np.arange(len(data))
    components = keys[0]
    if len(keys) == 2:
        from scipy import sparse

        edges = keys[0], keys[1] + len(data)
        graph = sparse.coo_array((np.ones(len(data), bool), edges), shape=(2 * len(data),) * 2)
        components = sparse.csgraph.connected_components(graph, directed=False)[1][components]
    _, first_rows, components = np.unique(components, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first_rows))[components]
