"""Reads the box columns of a manifest."""

from pathlib import Path

import numpy as np
import pandas as pd

from dre_jax.core.errors import UserError, format_choices
from dre_jax.data.tabular import table_reader

_CORNER_NAMES = (
    ("x0", "y0", "x1", "y1"),
    ("x1", "y1", "x2", "y2"),
    ("xmin", "ymin", "xmax", "ymax"),
    ("x_min", "y_min", "x_max", "y_max"),
)
_MAX_FRACTION = 1.5


def find_box_columns(frame: pd.DataFrame, path: Path) -> list[str]:
    """Returns the names of the four columns of corners, or none."""
    found = [
        [
            str(column.name)
            for name in corner_names
            if (column := table_reader.find_column(frame, name)) is not None
        ]
        for corner_names in _CORNER_NAMES
    ]
    complete = next((corners for corners in found if len(corners) == 4), [])
    if found[0] and not complete:
        raise UserError(
            f"{path} must have all or none of the columns x0, y0, x1 and y1, got "
            f"{format_choices(found[0])}."
        )
    return complete


def read_boxes(corners: pd.DataFrame, path: Path) -> tuple[np.ndarray, bool]:
    """Returns `[rows, 4]`, with NaN for no box, and whether they are fractions of the sides."""
    if corners.empty:
        return np.full((len(corners), 4), np.nan), False
    boxes = np.stack([table_reader.to_numbers(corners[name]) for name in corners], -1)
    has_box = ~np.isnan(boxes).all(-1)
    is_invalid = has_box & ~(boxes[:, 2:] >= boxes[:, :2]).all(-1)
    if is_invalid.any():
        raise UserError(
            f"Row {corners.index[is_invalid][0]} of {path}: a box must be two corners with "
            f"x0 <= x1 and y0 <= y1, got {boxes[is_invalid][0].tolist()}."
        )
    is_small = boxes.max(-1) <= _MAX_FRACTION
    is_fractional = is_small & (boxes % 1 > 0).any(-1)
    if is_fractional.any() and (is_in_pixels := has_box & ~is_small).any():
        raise UserError(
            f"The boxes of {path} mix fractions of the sides (row "
            f"{corners.index[is_fractional][0]}) with pixels (row "
            f"{corners.index[is_in_pixels][0]}). Use one unit."
        )
    return boxes, bool(is_small[has_box].all())
