"""The records that list a data set's images, and the notes on problems with its files."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from dre_jax.core.errors import format_choices
from dre_jax.data.dataset import Dataset

Box = tuple[float, float, float, float]

Problems = Mapping[str, Sequence[object]]
"""Maps a key of `_PROBLEM_DESCRIPTIONS` to the names of the items that have the problem."""

_MAX_LISTED_ITEMS = 10
_PROBLEM_DESCRIPTIONS = {
    "unreadable": "images are missing, empty or unreadable, and were skipped",
    "too_large": "images are over 178 million pixels, and were skipped",
    "truncated": "images are truncated, and were decoded partially",
    "unsupported_format": "files have an unsupported format, and were skipped",
    "several_pages": "images have several pages, of which only the first was read (data.bands "
    "reads the pages of a TIFF as bands)",
    "unused_bands": "images have more than three bands, of which the first three were read "
    "(data.bands selects others)",
    "lost_contrast": "images are nearly uniform on the data set's intensity scale (set "
    "data.intensity_range, or convert them to the units of the others)",
    "unlabeled": "rows have no label, and were skipped",
    "uncertain_label": "rows have the label -1, which is read as a class but often means "
    "uncertain (empty the cell to skip a row)",
    "several_labels": "images are listed with several labels, and count once for each",
    "mask_without_image": "masks have no image of the same name, and were skipped",
    "mask_without_background": "images have a mask without a black pixel, which covers everything",
    "ambiguous_mask_orientation": "images have an EXIF rotation and a mask that fits with or "
    "without it, which was taken as upright (set data.mask_orientation to upright or stored)",
    "box_outside_image": "images have a box that lies outside them",
}


class ImageEntry(NamedTuple):
    """One labeled image.

    Attributes:
        masks: Mask files, whose union is the foreground.
        boxes: `(x0, y0, x1, y1)` in pixels of the upright image, or of `frame`.
        frame: The `(height, width)` that `boxes` refers to, if not that of the image.
        split: An index into `SPLIT_NAMES`, or -1 for none.
    """

    path: Path
    label: str
    domain: str = "all"
    group: str = ""
    masks: tuple[Path, ...] = ()
    boxes: tuple[Box, ...] = ()
    frame: tuple[int, int] | None = None
    split: int = -1
    subgroup: str = ""


class Listing(NamedTuple):
    """The entries of a tree or manifest, with the problems and other notes of listing them."""

    entries: list[ImageEntry]
    problems: Problems
    notes: tuple[str, ...] = ()


def format_problems(problems: Problems) -> tuple[str, ...]:
    """Returns one note for each kind of problem that occurs."""
    return tuple(
        f"{len(items)} {_PROBLEM_DESCRIPTIONS[kind]}: {format_choices(items, _MAX_LISTED_ITEMS)}."
        for kind, items in problems.items()
        if items
    )


def add_problems(data: Dataset, problems: Problems, notes: Sequence[str] = ()) -> Dataset:
    """Appends the notes and counts of `problems`, and other `notes`, to those of `data`."""
    counts = {kind: len(items) for kind, items in problems.items() if items}
    return dataclasses.replace(
        data,
        notes=(*data.notes, *format_problems(problems), *notes),
        counts={**data.counts, **counts},
    )
