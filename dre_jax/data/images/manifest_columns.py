"""Decides which columns of a manifest hold the domains, groups, splits and subgroups."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from dre_jax.core.errors import UserError, format_choices
from dre_jax.data import names
from dre_jax.data.tabular import columns, table_reader

_DOMAIN_NAME = re.compile(
    r"(domain|site|hospital|cent(er|re)|institution|clinic|location|environment)[-_ ]?(id|name)?"
)


class ColumnSettings(NamedTuple):
    """Column names. `""` recognizes the column by its name, and `"none"` reads none.

    Attributes:
        group: May list several columns, separated by commas, that identify a group together.
        is_strict: Whether a named column must exist. New data for a trained model may lack it.
    """

    domain: str = ""
    group: str = ""
    split: str = ""
    subgroups: Sequence[str] = ()
    is_strict: bool = True


class ColumnRoles(NamedTuple):
    """The columns of each role, as the manifest spells them, and notes on how they were chosen."""

    domain: list[str]
    group: list[str]
    split: list[str]
    subgroups: list[str]
    notes: tuple[str, ...]


def find_names(frame: pd.DataFrame, *column_names: str) -> list[str]:
    """Returns those of `column_names` that exist, as the frame spells them."""
    found = (table_reader.find_column(frame, name) for name in column_names)
    return [str(column.name) for column in found if column is not None]


def _find_domain_alias(frame: pd.DataFrame, path: Path) -> list[str]:
    candidates = [
        name
        for name in map(str, frame)
        if _DOMAIN_NAME.fullmatch(names.canonicalize(name))
        and 1 < frame[name].nunique() <= max(len(frame) // 2, 2)
    ]
    if candidates and len(frame[candidates].drop_duplicates()) > min(frame[candidates].nunique()):
        raise UserError(
            f"The columns {format_choices(candidates)} of {path} could each hold the domain. Set "
            "data.domain_column to one of them, or to none."
        )
    return candidates[:1]


def _find_group_alias(frame: pd.DataFrame, annotations: Sequence[pd.Series]) -> list[str]:
    """Finds a repeating identifier that does not merely encode one of `annotations`."""

    def encodes_annotation(name: str) -> bool:
        return any(frame[name].groupby(cells).nunique().max() == 1 for cells in annotations)

    excluded = [name for name in map(str, frame) if encodes_annotation(name)]
    name = columns.find_group_column(frame, excluded)
    return [name] if name else []


def assign_roles(
    frame: pd.DataFrame, path: Path, settings: ColumnSettings, used: Sequence[str]
) -> ColumnRoles:
    """Applies `settings` to the columns of `frame` that are not already `used`."""
    notes: list[str] = []

    def resolve_names(requested: Sequence[str]) -> list[str]:
        requested = [name.strip() for name in requested if name not in ("", "none")]
        if settings.is_strict:
            return [str(table_reader.require_column(frame, name).name) for name in requested]
        notes.extend(f"{path} has no column {n!r}." for n in requested if not find_names(frame, n))
        return find_names(frame, *requested)

    domain, split = resolve_names([settings.domain]), resolve_names([settings.split])
    group, subgroups = resolve_names(settings.group.split(",")), resolve_names(settings.subgroups)
    images = frame.drop_duplicates(find_names(frame, "path"))

    def get_unused_columns() -> pd.DataFrame:
        return images.drop(columns=[*used, *domain, *group, *split])

    if not split and settings.split != "none":
        split_name = columns.find_split_column(get_unused_columns())
        split = [split_name] if split_name else []
    if not domain and settings.domain != "none":
        domain = find_names(get_unused_columns(), "domain")
        if not domain and (domain := _find_domain_alias(get_unused_columns(), path)):
            notes.append(f"The column {domain[0]!r} is read as the domain (data.domain_column).")
    if not group and settings.group != "none":
        group = find_names(get_unused_columns(), "group")
        annotations = [images[name] for name in find_names(frame, "label", *domain)]
        if not group and (group := _find_group_alias(get_unused_columns(), annotations)):
            notes.append(f"The column {group[0]!r} is read as the group (data.group_column).")
    unused = [name for name in get_unused_columns() if name not in subgroups]
    if unused and not ((domain or settings.domain) and (group or settings.group)):
        notes.append(
            f"The columns {format_choices(unused, 10)} of {path} are not used. Set "
            "data.domain_column if one holds the site, and data.group_column if one holds a "
            "patient or burst."
        )
    return ColumnRoles(domain, group, split, subgroups, tuple(notes))
