"""Encodes the `predictions.csv` of a run or an evaluation."""

import io
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dre_jax.data.dataset import Dataset
from dre_jax.metrics.classification import compute_log_probabilities, predicted_classes
from dre_jax.report.csv_escaping import escape_csv_formula


class ScoredSplit(NamedTuple):
    """The name of a split, its examples, and the model's outputs `[N, K]` for them."""

    name: str
    data: Dataset
    outputs: np.ndarray


def _escape_cells(cells: Iterable[str]) -> np.ndarray:
    """Escapes formulas, and replaces the undecodable bytes of file names."""
    escaped = [escape_csv_formula(cell).encode(errors="replace").decode() for cell in cells]
    return np.array(escaped, object)


def _make_columns(split: ScoredSplit, target_mean: float) -> dict[str, Any]:
    data, outputs = split.data, split.outputs
    columns: dict[str, Any] = {}
    if data.names is None or data.features:
        columns["row"] = data.rows
    else:
        columns["path"] = _escape_cells(data.names[row] for row in data.rows.tolist())
    columns["split"] = np.full(len(data), split.name, object)
    columns["domain"] = _escape_cells(data.domain_names)[data.domains]
    if data.subgroups is not None:
        columns["subgroup"] = _escape_cells(data.subgroup_names)[data.subgroups]
    if not data.classes:
        values = target_mean + data.target_scale * np.float64([data.labels, outputs[:, 0]])
        return columns | dict(zip(("label", "prediction"), np.float32(values), strict=True))
    probabilities = np.exp(compute_log_probabilities(outputs)).T
    unnamed = (f"output {index}" for index in range(len(data.classes), len(probabilities)))
    classes = [*data.classes, *unnamed]
    # Two classes keep float64, in which confident predictions do not all round to 1.
    dtype = np.float64 if len(classes) == 2 else np.float32
    return columns | {
        "label": _escape_cells(classes)[data.labels],
        "prediction": _escape_cells(classes)[predicted_classes(outputs)],
        **dict(
            zip(
                _escape_cells(f"probability_{name}" for name in classes),
                probabilities.astype(dtype),
                strict=True,
            )
        ),
    }


def encode_predictions(splits: Sequence[ScoredSplit], target_mean: float = 0.0) -> bytes:
    """Returns a CSV file with a row for each example of `splits`.

    Args:
        splits: The scored examples. A column that a split lacks is empty in its rows.
        target_mean: The offset that restores the original units of a standardized target.
    """
    import pyarrow as pa  # Slow to import.
    from pyarrow import csv

    tables = [pa.table(_make_columns(split, target_mean)) for split in splits]
    buffer = io.BytesIO()
    csv.write_csv(pa.concat_tables(tables, promote_options="default"), buffer)
    return buffer.getvalue()
