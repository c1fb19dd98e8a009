"""Lists the images of a manifest."""

import collections
import math
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd

from dre_jax.core.errors import UserError
from dre_jax.data import names
from dre_jax.data.images import manifest_boxes, manifest_columns, manifest_labels
from dre_jax.data.images.entries import ImageEntry, Listing
from dre_jax.data.images.manifest_columns import ColumnRoles, ColumnSettings, find_names
from dre_jax.data.tabular import columns, formats, table_reader

_DEFAULT_SETTINGS = ColumnSettings()


def _resolve_path(directory: Path, cell: str) -> Path:
    """Resolves a path that may use Windows separators or macOS's Unicode normalization."""
    cell = cell.replace("\\", "/")
    path = directory / cell
    if cell.isascii() or path.exists():
        return path
    candidates = (directory / unicodedata.normalize(form, cell) for form in ("NFC", "NFD"))
    return next((candidate for candidate in candidates if candidate.exists()), path)


def _read_ids(cells: pd.Series) -> pd.Series:
    return pd.Series(
        columns.strip_zero_decimals(pd.Index(table_reader.to_text(cells))), cells.index
    )


def _read_annotations(frame: pd.DataFrame, path: Path, roles: ColumnRoles) -> dict[str, object]:
    """Returns the values of the fields of `ImageEntry` that `roles` and the labels determine."""
    labels = manifest_labels.read_labels(table_reader.require_column(frame, "label"), path)
    annotations: dict[str, object] = {"label": labels}
    if roles.domain:
        domains = _read_ids(frame[roles.domain[0]])
        annotations["domain"] = columns.merge_trailing_periods(domains.tolist())
    if roles.group:
        first, *others = (_read_ids(frame[name]) for name in roles.group)
        is_missing = np.any([table_reader.is_missing(ids) for ids in (first, *others)], 0)
        annotations["group"] = (first.str.cat(others, "/") if others else first).mask(
            is_missing, ""
        )
    if roles.split:
        annotations["split"] = columns.read_splits(frame[roles.split[0]])
    if roles.subgroups:
        indices, subgroup_names = columns.read_subgroups(frame, roles.subgroups)
        annotations["subgroup"] = np.array(subgroup_names, object)[indices]
    return annotations


def _read_text_columns(frame: pd.DataFrame, *column_names: str) -> dict[str, object]:
    found = {name: table_reader.find_column(frame, name) for name in column_names}
    return {name: table_reader.to_text(cells) for name, cells in found.items() if cells is not None}


def _merge_rows(
    rows: pd.DataFrame, boxes: np.ndarray, frame: tuple[int, int] | None, path: Path
) -> list[ImageEntry]:
    """Returns one entry for each pair of path and label, with the masks and boxes of its rows."""
    entries: dict[tuple[Path, str], ImageEntry] = {}
    cells = (rows[name].tolist() for name in rows)
    for file, mask, label, domain, group, split, subgroup, box in zip(
        *cells, boxes.tolist(), strict=True
    ):
        is_mask_missing = mask.lower() in table_reader.MISSING
        masks = () if is_mask_missing else (_resolve_path(path.parent, mask),)
        own_boxes = () if math.isnan(box[0]) else (tuple(box),)
        image_path = _resolve_path(path.parent, file)
        entry = ImageEntry(
            image_path, label, domain, group, masks, own_boxes, frame, split, subgroup
        )
        if existing := entries.get((image_path, label)):
            if names.canonicalize(existing.domain) != names.canonicalize(domain):
                raise UserError(
                    f"{path} lists {file} in two domains, {existing.domain} and {domain}."
                )
            if existing.split != split:
                raise UserError(f"{path} lists {file} in two splits. Remove one of its rows.")
            entry = existing._replace(
                masks=tuple(dict.fromkeys(existing.masks + masks)), boxes=existing.boxes + own_boxes
            )
        entries[image_path, label] = entry
    return list(entries.values())


def list_manifest(
    path: Path, settings: ColumnSettings = _DEFAULT_SETTINGS, *, is_format_1: bool = False
) -> Listing:
    """Reads `path` and `label`, the columns of `settings`, and `mask` or `x0,y0,x1,y1`.

    Paths are relative to the manifest. Rows that repeat a path and label add boxes to one image.

    Args:
        is_format_1: Whether to take labels, `domain` and `group` verbatim, and no other column.
    """
    sheets = [formats.FIRST_SHEET] if is_format_1 else []
    frame = table_reader.read_frame(
        path,
        ("path", "label"),
        sheets=sheets,
        check_quotes=not is_format_1,
        prefer_utf_8=not is_format_1,
    )
    box_names = manifest_boxes.find_box_columns(frame, path)
    boxes, is_fractional = manifest_boxes.read_boxes(frame[box_names], path)
    notes: tuple[str, ...] = ()
    if is_format_1:
        annotations = _read_text_columns(frame, "label", "domain", "group")
    else:
        used = [*find_names(frame, "path", "label", "mask"), *box_names]
        roles = manifest_columns.assign_roles(frame, path, settings, used)
        annotations, notes = _read_annotations(frame, path, roles), roles.notes
    defaults = {"path": "", "mask": "", "label": "", "domain": "all", "group": "", "split": -1}
    values = defaults | {"subgroup": ""} | _read_text_columns(frame, "path", "mask") | annotations
    rows = pd.DataFrame(values, frame.index)
    is_labeled = (rows["label"] != "").to_numpy(bool)
    for name, advice in (("path", ""), ("domain", " Fill it in, or set data.domain_column.")):
        if len(empty_rows := rows.index[(rows[name] == "") & (is_labeled | (name == "path"))]):
            raise UserError(f"Row {empty_rows[0]} of {path} has no {name}.{advice}")

    entries = _merge_rows(
        rows[is_labeled], boxes[is_labeled], (1, 1) if is_fractional else None, path
    )
    label_counts = collections.Counter(entry.path for entry in entries)
    labels = set(rows["label"].unique()) - {""}
    is_uncertain = (rows["label"] == "-1") & (labels != {"-1", "1"})
    problems = {
        "unlabeled": [f"row {index}" for index in rows.index[~is_labeled]],
        "uncertain_label": [f"row {index}" for index in rows.index[is_uncertain]],
        "several_labels": [str(file) for file, count in label_counts.items() if count > 1],
    }
    return Listing(entries, problems, notes)


def list_paths(path: Path) -> list[Path]:
    """Lists the files in the `path` column of a manifest. Labels are not required."""
    cells = table_reader.to_text(
        table_reader.require_column(table_reader.read_frame(path, ("path",), sheets=["*"]), "path")
    )
    return [_resolve_path(path.parent, cell) for cell in dict.fromkeys(cells) if cell]
