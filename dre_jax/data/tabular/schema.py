"""Decides the role of each column of a table, once for a run."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import pandas as pd

from dre_jax.core.errors import UserError
from dre_jax.data import names
from dre_jax.data.source import StoredDataset
from dre_jax.data.tabular import columns, table_reader, values

_MIN_SERIAL_DATE = 5000  # Excludes years. A spreadsheet counts days from 1900.
_MONTHS = "(jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]*"
_TIME = r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)? ?(z|utc|[-+]\d\d:?\d\d)?"
_DATE_PATTERN = (
    r"(?i)([a-z]{3,9},? )?(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})|\d{4}-\d\d|"
    rf"\d\d?[-/. ]*{_MONTHS}[-/., ]*\d{{2,4}}|{_MONTHS}[-. ]*(\d\d?[a-z]*,? )?\d{{2,4}})"
    rf"(,?[ t]{_TIME})?|\d\d?:\d\d:\d\d"
)


def is_format_1(stored: StoredDataset) -> bool:
    """Returns whether `stored` describes a table that was read under the rules of format 1."""
    return stored is not None and not stored.get("schema")


class Schema(NamedTuple):
    """The settings of a table.

    Attributes:
        features: By default, all columns that have no other role and are no identifier or date.
        categorical: Columns to treat as categorical, whatever they look like.
        task: `"classification"` or `"regression"`. By default, inferred from the target.
        group_column: A split never separates rows with the same value, such as a patient id.
            Several columns are separated by commas. By default it is detected; `"none"` for none.
        split_column: The declared splits. By default it is detected; `"none"` for none.
        subgroups: The columns whose combinations are scored separately.
        missing_values: Further missing values, as `VALUE` or `COLUMN=VALUE`. `none` declares that
            no other number is a code.
        sheets: The sheets of a spreadsheet to concatenate.
    """

    target: str
    domain_column: str = ""
    features: Sequence[str] = ()
    categorical: Sequence[str] = ()
    task: str = ""
    group_column: str = ""
    split_column: str = ""
    subgroups: Sequence[str] = ()
    missing_values: Sequence[str] = ()
    sheets: Sequence[str] = ()

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        return cls(**{key: settings[key] for key in cls._fields})

    @property
    def required(self) -> list[str]:
        if not self.target:
            raise UserError("data.target must name the column to predict, got ''.")
        return [name for name in (self.target, self.domain_column) if name]

    def get_reader_options(self, stored: StoredDataset) -> dict[str, Any]:
        """Returns the keyword arguments of `table_reader.read_frame`."""
        is_current = not is_format_1(stored)
        return {"sheets": self.sheets, "check_quotes": is_current, "prefer_utf_8": is_current}


@dataclasses.dataclass(frozen=True)
class Roles:
    """The columns of a table by role.

    Attributes:
        features: The input columns, in order.
        categorical: The subset of `features` that is not numeric.
        ignored: For each column that has no role, the reason.
    """

    features: list[str]
    categorical: list[str]
    groups: list[str]
    split: str | None
    ignored: dict[str, str]

    @classmethod
    def restore(cls, stored: Mapping[str, Any], schema: Schema) -> Self:
        """Returns the roles of a run's data."""
        if not is_format_1(stored):
            return cls(**stored["schema"]["roles"])
        fields = stored["encoding"]["columns"]
        categorical = [column["name"] for column in fields if column["categories"] is not None]
        groups = [schema.group_column] if schema.group_column else []
        return cls([column["name"] for column in fields], categorical, groups, None, {})


def _find_exclusion_reason(cells: pd.Series) -> str | None:
    """Returns why a column is not a feature, if it is empty, a date, an identifier or free text."""
    sample = values.sample_cells(cells)
    is_text = cells.dtype.kind not in "iuf"
    if sample.empty:
        return "empty" if table_reader.is_missing(cells).all() else None
    if is_text and sample.str.fullmatch(_DATE_PATTERN).mean() >= 0.5:
        return "a date"
    has_date_name = re.search(r"(?<![a-z])(date|datetime|timestamp|dob)$", str(cells.name).lower())
    if has_date_name and table_reader.parse_numbers(sample).min() > _MIN_SERIAL_DATE:
        return "a serial date"
    if columns.is_identifier(cells):
        return "an identifier"
    if len(sample) <= columns.MAX_CODES or sample.nunique() < 0.9 * len(sample):
        return None
    if not values.is_mostly_numeric(cells):
        return "an identifier or free text"
    if table_reader.to_text(sample).str.fullmatch(r"\d+").all():
        numbers = table_reader.parse_numbers(cells)
        if (
            numbers.min() <= 1
            and numbers.max() - numbers.min() + 1 == len(cells) == numbers.nunique()
        ):
            return "a row number"
    return None


def _check_not_identifier(cells: pd.Series) -> None:
    """Raises a `UserError` for text with many values of a few rows each, such as `P017`."""
    sample = values.sample_cells(cells)
    if sample.nunique() <= columns.MAX_CODES:
        return
    count = cells.nunique()
    is_serial = sample.str.fullmatch(r"\D{0,12}\d{2,}").all() and (
        sample.str.replace(r"\d+", "", regex=True).nunique() <= 5
    )
    if is_serial or len(cells) <= 4 * count:
        raise UserError(
            f"The column {cells.name!r} has {count:,} values such as {sample.iloc[0]!r}, and may "
            "be an identifier. Set data.group_column to it, list it in data.categorical, or omit "
            "it from data.features."
        )


def assign_roles(frame: pd.DataFrame, schema: Schema, reserved: Sequence[str] = ()) -> Roles:
    """Returns the roles that `schema` declares, and infers the others from names and values."""

    def resolve_names(column_names: Sequence[str]) -> list[str]:
        return [str(table_reader.require_column(frame, name).name) for name in column_names]

    features, categorical = resolve_names(schema.features), resolve_names(schema.categorical)
    assigned = resolve_names([*schema.required, *reserved])
    groups = []
    if schema.group_column not in ("", "none"):
        is_one_column = table_reader.find_column(frame, schema.group_column) is not None
        groups = resolve_names(
            [schema.group_column] if is_one_column else schema.group_column.split(",")
        )
    declared = {*assigned, *groups, *features, *categorical}
    if schema.split_column:
        split = None if schema.split_column == "none" else resolve_names([schema.split_column])[0]
    else:
        split = columns.find_split_column(frame, declared)
    if not schema.group_column:
        group = columns.find_group_column(frame, {*declared, *resolve_names(schema.subgroups)})
        domain_count = frame[assigned[1]].nunique() if schema.domain_column else 1
        # An identifier of the domains themselves would make each domain one unit.
        groups = [group] if group and frame[group].nunique() > domain_count else []
    ignored = {}
    if not schema.features:
        features = [name for name in map(str, frame) if name not in (*assigned, *groups, split)]
    cells_by_name = {
        name: values.mask_declared_values(frame[name], schema.missing_values)
        for name in features
        if name not in categorical
    }
    for name, cells in cells_by_name.items():
        is_numeric, reason = values.is_mostly_numeric(cells), _find_exclusion_reason(cells)
        if reason and not schema.features:
            ignored[name] = reason
        elif reason and (reason == "a date" or not is_numeric):
            raise UserError(
                f"data.features lists {name!r}, which is {reason}. Remove it, convert it to a "
                "number, or list it in data.categorical."
            )
        elif not is_numeric:
            if not (schema.features or schema.group_column):
                _check_not_identifier(cells)
            categorical.append(name)
    features = [name for name in dict.fromkeys(features) if name not in ignored]
    if not features or names.canonicalize(schema.target) in map(names.canonicalize, features):
        reasons = "".join(f" {name!r} is {reason}." for name, reason in ignored.items())
        raise UserError(
            f"data.features must be non-empty and exclude the target {schema.target!r}, "
            f"got {features}.{reasons}"
        )
    return Roles(
        features, [name for name in features if name in categorical], groups, split, ignored
    )
