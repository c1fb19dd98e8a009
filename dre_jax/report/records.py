"""The inputs of a report, and the table that every output format renders."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

type Results = Mapping[str, Any]
"""The contents of `results.json`, or one of its sections."""

SPLIT_TITLES = {"in_domain": "in domain", "out_of_domain": "out of domain"}


class RunSummary(NamedTuple):
    """A run's label, results and training log."""

    label: str
    results: Results
    history: Sequence[Mapping[str, float]]


class GalleryRow(NamedTuple):
    """One explainer's maps of a gallery's images. `order` is 0 for a run's main explainer."""

    label: str
    maps: np.ndarray
    captions: Sequence[str] | None = None
    order: int = 0


class Gallery(NamedTuple):
    """Images `x` with their captions, above rows of attribution maps."""

    title: str
    x: np.ndarray
    captions: Sequence[str]
    rows: Sequence[GalleryRow]


class GridMaps(NamedTuple):
    """A run's values for the cells of a geographic grid.

    Attributes:
        label: The run's label.
        east: The x coordinate of each cell.
        north: The y coordinate of each cell.
        cell: The width and height of a cell.
        prediction: The prediction, in the target's units.
        residual: The prediction minus the target.
        leading: The index in `features` of the attribution with the largest magnitude.
        features: The feature names.
    """

    label: str
    east: np.ndarray
    north: np.ndarray
    cell: tuple[float, float]
    prediction: np.ndarray
    residual: np.ndarray
    leading: np.ndarray
    features: Sequence[str]


class Table(NamedTuple):
    """Formatted cells. The first `label_columns` columns identify a row."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    label_columns: int = 1


def get_test_scores(results: Results) -> Results:
    """Returns the out-of-domain scores or, if no domain was held out, the in-domain scores."""
    return results["out_of_domain"] or results["in_domain"]


def format_group_name(group: Results) -> str:
    """Returns the name of an entry of `groups`: its class, and its domain or subgroup."""
    if "subgroup" in group:
        return f"{group['class']} in subgroup {group['subgroup']}"
    return f"{group['class']} in {group['domain']}"
