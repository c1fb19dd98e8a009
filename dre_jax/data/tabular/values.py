"""Parses a column's cells as numbers or categories. The result does not depend on the split."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from dre_jax.core.errors import UserError, format_choices
from dre_jax.data import names, units
from dre_jax.data.tabular import columns, table_reader

# Matches more than the parser, so that "1,234.5" or "12%" is an error and not a category.
_NUMERIC_PATTERN = r"[-+−(<>≤≥=~$€£ ]*[.,]?\d[\d.,'’\s  ]*([eE][-+]?\d+)?[ %)$€£*-]*"  # noqa: RUF001
_QUANTITY_PATTERN = (
    r"^([-+−<>]?[.,]?\d[\d.,]*)\s*([A-Za-zµμ°][A-Za-zµμ°²³/. ]{0,11}(?:/[a-z]+\d)?)$"  # noqa: RUF001
)
_MAX_SAMPLED_CELLS = 10_000
_MIN_QUANTITIES = 10
_NEGATIVE_CODES = (
    -9,
    -99,
    -99.9,
    -99.99,
    -999,
    -999.9,
    -999.99,
    -9999,
    -9999.9,
    -99999,
    -999999,
    -32768,
)
_CODES = (*_NEGATIVE_CODES, -1, 99, 999, 999.9, 9999, 9999.9, 99999, 999999)


class Values(NamedTuple):
    """One parsed column.

    Attributes:
        array: Numbers with NaN for missing ones, or indices into `categories` with -1.
        row_numbers: The row of each value, as an editor shows it.
        unit: The suffix of the numbers, such as `mmHg`.
    """

    name: str
    array: np.ndarray
    row_numbers: pd.Index
    categories: tuple[str, ...] | None = None
    unit: str = ""

    @property
    def is_missing(self) -> np.ndarray:
        return np.isnan(self.array) if self.categories is None else self.array < 0

    def to_comparable(self) -> np.ndarray:
        """Returns floats that are equal for equal values, in any file and file format."""
        if self.categories is not None:
            return np.append(units.hash_names(self.categories), 0)[self.array]
        with np.errstate(over="ignore"):
            numbers = self.array.astype(np.float32)
        return np.where(np.isnan(numbers), np.inf, numbers)


def sample_cells(cells: pd.Series) -> pd.Series:
    """Returns up to about 10,000 evenly spaced cells that are not missing."""
    non_empty = cells[cells != ""]
    non_empty = non_empty[:: max(len(non_empty) // _MAX_SAMPLED_CELLS, 1)]
    return non_empty[~table_reader.is_missing(non_empty)]


def is_mostly_numeric(cells: pd.Series) -> bool:
    """Returns whether at least half of the filled cells resemble numbers, with or without units."""
    if cells.dtype.kind in "iuf":
        return True
    sample = sample_cells(cells)
    is_number = sample.str.fullmatch(_NUMERIC_PATTERN)
    if sample.empty or is_number.mean() >= 0.5:
        return True
    is_quantity = sample.str.fullmatch(_QUANTITY_PATTERN)
    if (is_number | is_quantity).mean() < 0.5:
        return False
    # A few values such as `1st` and `2nd`, or `2a` and `2b`, are categories.
    quantities = sample[is_quantity].str.extract(_QUANTITY_PATTERN)
    has_one_unit = quantities[1].str.lower().nunique() == 1 and (is_number | is_quantity).all()
    return bool(has_one_unit or quantities[0].nunique() >= _MIN_QUANTITIES)


def mask_declared_values(cells: pd.Series, missing_values: Sequence[str]) -> pd.Series:
    """Empties the cells that `missing_values` declares, as `VALUE` or `COLUMN=VALUE`."""
    declared = []
    for item in missing_values:
        column, _, value = item.rpartition("=")
        if item != "none" and names.canonicalize(column) in (
            "",
            names.canonicalize(str(cells.name)),
        ):
            declared.append(value.strip())
    if not declared:
        return cells
    numbers = table_reader.parse_numbers(pd.Series(declared, dtype="string")).dropna().to_numpy()
    if cells.dtype.kind in "iuf":
        return cells.mask(
            cells.isin(numbers.astype(np.float32) if cells.dtype == np.float32 else numbers)
        )
    is_declared = cells.str.lower().isin([value.lower() for value in declared])
    if len(numbers):
        is_declared |= table_reader.parse_numbers(cells.str.replace(",", ".")).isin(numbers)
    return cells.mask(is_declared, "")


def _strip_unit(cells: pd.Series) -> tuple[pd.Series, str]:
    """Returns the cells without their common unit, and that unit."""
    if cells.dtype.kind in "iuf" or sample_cells(cells).str.fullmatch(_QUANTITY_PATTERN).sum() < 1:
        return cells, ""
    is_quantity = cells.str.fullmatch(_QUANTITY_PATTERN)
    suffixes = cells[is_quantity].str.replace(_QUANTITY_PATTERN, r"\2", regex=True)
    if suffixes.str.lower().nunique() > 1:
        raise UserError(
            f"The column {cells.name!r} has the units {format_choices(suffixes.unique())}. Convert "
            "it to one unit, or list it in data.categorical."
        )
    if is_quantity.sum() < (~table_reader.is_missing(cells)).sum() / 2:
        return cells, ""  # A few suffixes are typing errors, which `to_numbers` reports.
    return cells.str.replace(_QUANTITY_PATTERN, r"\1", regex=True), suffixes.iloc[0]


def parse_numeric(cells: pd.Series) -> Values:
    """Parses numbers, which may all have one unit."""
    numbers, unit = _strip_unit(cells)
    return Values(str(cells.name), table_reader.to_numbers(numbers), cells.index, unit=unit)


def parse_categorical(cells: pd.Series, *, by_value: bool = True) -> Values:
    """Parses categories. With `by_value`, spellings of one number are one category."""
    codes, distinct = pd.factorize(table_reader.to_text(cells))
    is_present = ~table_reader.is_missing(pd.Series(distinct)).to_numpy(bool)
    spellings = list(distinct[is_present])
    if by_value:
        spellings = columns.merge_trailing_periods(list(map(columns.normalize_number, spellings)))
    mapping = np.full(len(distinct), -1, np.int32)
    mapping[is_present], categories = names.encode_names(spellings)
    return Values(str(cells.name), mapping[codes], cells.index, categories)


def _is_isolated_code(code: float, others: np.ndarray) -> bool:
    """Returns whether `code` lies so far from the `others` that it is no measurement."""
    low, high = others.min(), others.max()
    if code == -1:
        return bool(low >= 10)
    if code < 0:
        return bool(low >= 0 or low - code > 2 * (high - low))
    return bool(code > 3 * high and code - high > 2 * (high - low))


def check_missing_codes(values: Values, usual_range: tuple[float, float] | None = None) -> None:
    """Raises a `UserError` if the extreme value of a numeric column is a code such as -999.

    Args:
        usual_range: An interval of values that a run's data shows to be measurements.
    """
    numbers = values.array[~values.is_missing]
    for code in {numbers.min(), numbers.max()} if len(numbers) else ():
        if round(code, 2) not in _CODES or (
            usual_range and usual_range[0] <= code <= usual_range[1]
        ):
            continue
        others = numbers[(numbers != code) & ~np.isin(numbers, _NEGATIVE_CODES)]
        if _is_isolated_code(code, others) if len(others) else usual_range:
            rows = values.row_numbers[values.array == code]
            raise UserError(
                f"Row {rows[0]}, column {values.name!r}: {code:g} looks like a code for a missing "
                f"value ({len(rows):,} such cells). Set data.missing_values={code:g}, or add none "
                "to that list if it is a measurement."
            )


def check_magnitudes(values: Values, magnitudes: np.ndarray, limit: float) -> None:
    """Raises a `UserError` for the first value whose entry in `magnitudes` exceeds `limit`."""
    if len(indices := np.flatnonzero(magnitudes > limit)):
        raise UserError(
            f"Row {values.row_numbers[indices[0]]}, column {values.name!r}: "
            f"{values.array[indices[0]]:g} is out of scale with the other values. Correct it, or "
            "list it in data.missing_values."
        )


def check_outliers(values: Values) -> None:
    """Raises a `UserError` for a fill value such as 1e39, which would erase all other values."""
    magnitudes = np.abs(values.array)
    if np.nanmax(magnitudes, initial=0) > 1e18:
        typical = np.median(np.unique(magnitudes[magnitudes > 0])[:-1].tolist() or np.inf)
        check_magnitudes(values, magnitudes, max(1e12 * typical, 1e18))
