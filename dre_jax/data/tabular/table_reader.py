"""Reads delimited text, spreadsheets and Parquet into data frames, and parses their cells."""

import csv
import io
import itertools
import lzma
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import charset_normalizer
import fsspec
import numpy as np
import pandas as pd
import python_calamine

from dre_jax.core.errors import UserError, format_choices
from dre_jax.data.names import canonicalize, find_index
from dre_jax.data.tabular import formats

MISSING = ("", "?", "na", "n/a", "nan", "null", "#n/a")
_DELIMITERS = ",;\t|"
_NUMBER_PATTERN = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
_MAX_HEADER_OFFSET = 50
_READ_ERRORS = (
    ValueError,
    OSError,
    EOFError,
    csv.Error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    zlib.error,
    python_calamine.CalamineError,
)
_TOTAL_LABELS = ("total", "totals", "grand total", "sum")


def _find_header_row(rows: Iterable[Sequence[str]], required: Sequence[str]) -> int | None:
    required_keys = set(map(canonicalize, required))
    rows = itertools.islice(rows, _MAX_HEADER_OFFSET)
    return next(
        (index for index, row in enumerate(rows) if required_keys <= set(map(canonicalize, row))),
        None,
    )


def _make_missing_column_error(
    path: Path, rows: Iterable[Sequence[str]], required: Sequence[str]
) -> UserError:
    widest_row = max(rows, key=lambda row: sum(map(bool, row)), default=[])
    missing_columns = [
        name for name in required if canonicalize(name) not in map(canonicalize, widest_row)
    ]
    return UserError(
        f"{path} has no column {format_choices(missing_columns)}. "
        f"Its columns: {format_choices(widest_row)}."
    )


def _check_quotes(frame: pd.DataFrame, delimiter: str, path: Path) -> None:
    """Raises a `UserError` if a quoted cell has absorbed the following rows."""
    for column in frame:
        cells = frame[column][frame[column].str.contains("\n", regex=False)]
        for index, cell in cells.items():
            line_count = len([line for line in cell.split("\n")[1:] if line.strip()])
            if cell.count(delimiter) >= max((frame.shape[1] - 1) * line_count, 1):
                first_row = frame.index.get_loc(index) + frame.index[0] + 1
                last_row = first_row + cell.count("\n")
                raise UserError(
                    f"Rows {first_row} to {last_row} of {path} are read as one cell, because row "
                    f"{first_row} opens a quote that it does not close. Remove that quote."
                )


def _read_text(
    path: Path, required: Sequence[str], check_quotes: bool, prefer_utf_8: bool
) -> pd.DataFrame:
    with fsspec.open(path.absolute(), compression="infer", expand=False) as file:
        content = file.read()
    matches = charset_normalizer.from_bytes(
        content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0
    )
    # Valid UTF-8 is also valid Windows-1252, which may rank higher.
    is_utf_8 = (
        prefer_utf_8 and b"\0" not in content[:100] and any(m.encoding == "utf_8" for m in matches)
    )
    decoded = matches["utf_8"] if is_utf_8 else matches.best()
    if decoded is None:
        raise UserError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    text = str(decoded)
    first_lines = text[: 1 << 20].splitlines(keepends=True)[:_MAX_HEADER_OFFSET]
    rows_by_delimiter = {
        delimiter: [
            next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            for line in first_lines
        ]
        for delimiter in _DELIMITERS
    }
    for delimiter, rows in rows_by_delimiter.items():
        if (header := _find_header_row(rows, required)) is not None:
            frame = pd.read_csv(
                io.BytesIO(text[sum(map(len, first_lines[:header])) :].encode()),
                sep=delimiter,
                header=None,
                dtype=str,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
            )
            frame.index += header
            if (
                check_quotes
                and '"' in text
                and text.count("\n") > header + len(frame) - 1 + text.endswith("\n")
            ):
                _check_quotes(frame, delimiter, path)
            frame.attrs["decimal_comma"] = delimiter == ";"
            return frame
    raise _make_missing_column_error(path, itertools.chain(*rows_by_delimiter.values()), required)


def _apply_header(frame: pd.DataFrame) -> pd.DataFrame:
    return frame[1:].set_axis([name.strip() for name in frame.iloc[0]], axis=1)


def _select_sheets(path: Path, available: Sequence[str], requested: Sequence[str]) -> list[str]:
    if len(available) == 1 or list(requested) == ["*"]:
        return list(available)
    if not requested:
        raise UserError(
            f"{path} has a table in the sheets {format_choices(available)}. Keep one, or for a "
            "table or grid set data.sheets to the ones to read, or to * for all."
        )
    if list(requested) == [formats.FIRST_SHEET]:
        return [available[0]]
    return [available[find_index("sheet", name, available)] for name in requested]


def _read_spreadsheet(
    path: Path, required: Sequence[str], requested: Sequence[str]
) -> pd.DataFrame:
    sheets = pd.read_excel(path, None, header=None, dtype=str, na_filter=False, engine="calamine")
    first_rows = {name: f[:_MAX_HEADER_OFFSET].to_numpy().tolist() for name, f in sheets.items()}
    headers = {name: _find_header_row(rows, required) for name, rows in first_rows.items()}
    tables = {n: _apply_header(sheets[n][row:]) for n, row in headers.items() if row is not None}
    if not tables:
        raise _make_missing_column_error(path, itertools.chain(*first_rows.values()), required)
    available = [name for name, table in tables.items() if len(table)] or list(tables)[:1]
    selected = _select_sheets(path, available, requested)
    frames = [clean_frame(tables[name], path) for name in selected]
    for name, frame in zip(selected, frames, strict=True):
        spellings = {canonicalize(column): column for column in frames[0].columns}
        if differences := set(spellings) ^ set(map(canonicalize, frame.columns)):
            raise UserError(
                f"The sheets {selected[0]!r} and {name!r} of {path} differ in the columns "
                f"{format_choices(sorted(differences))}."
            )
        frame.columns = [spellings[canonicalize(column)] for column in frame.columns]
    return pd.concat(frames)


def read_frame(
    path: Path,
    required: Sequence[str],
    *,
    sheets: Sequence[str] = (),
    check_quotes: bool = True,
    prefer_utf_8: bool = True,
) -> pd.DataFrame:
    """Reads the table that starts at the first row containing all `required` column names.

    The index holds row numbers as an editor shows them. Cells are stripped text, except in the
    numeric columns of Parquet. Look up columns with `find_column` or `require_column`.

    Args:
        sheets: The sheets to concatenate, if several have the `required` columns.
        check_quotes: Whether a quoted cell that contains whole rows is an error.
        prefer_utf_8: Whether valid UTF-8 is always decoded as such. Format 1 did neither.
    """
    if not path.is_file():
        raise UserError(f"The file {path} does not exist.")
    try:
        if path.suffix.lower() in formats.PARQUET_SUFFIXES:
            frame = pd.read_parquet(path)
            frame = frame.reset_index(drop=frame.index.names == [None]).rename(columns=str)
            if _find_header_row([frame.columns.tolist()], required) is None:
                raise _make_missing_column_error(path, [frame.columns.tolist()], required)
        elif path.suffix.lower() in formats.SPREADSHEET_SUFFIXES:
            return _read_spreadsheet(path, required, sheets)
        else:
            frame = _apply_header(_read_text(path, required, check_quotes, prefer_utf_8))
    except UserError:
        raise
    except _READ_ERRORS as error:
        raise UserError(f"{path} cannot be read as a table: {str(error).strip()}") from error
    return clean_frame(frame, path)


def clean_frame(frame: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Drops unnamed columns and blank rows, and strips the cells."""
    frame = frame.loc[:, frame.columns != ""]
    duplicates = frame.columns[frame.columns.map(canonicalize).duplicated()]
    if len(duplicates):
        raise UserError(f"{path} has two columns named {duplicates[0]!r}.")
    is_non_empty = np.zeros(len(frame), bool)
    for name in frame:
        if frame[name].dtype.kind not in "iuf":
            frame[name] = frame[name].astype("string").fillna("").str.strip().str.rstrip("\0")
        is_non_empty |= (frame[name].notna() & (frame[name] != "")).to_numpy(bool)
    frame = frame[is_non_empty]
    if frame.empty:
        raise UserError(f"{path} has a header but no rows.")
    frame.index += 1
    if canonicalize(str(frame.iloc[-1, 0])).rstrip(":") in _TOTAL_LABELS:
        raise UserError(f"Row {frame.index[-1]} of {path} looks like a row of totals. Remove it.")
    return frame


def find_column(frame: pd.DataFrame, name: str) -> pd.Series | None:
    """Returns the column whose canonical name matches `name`, if any."""
    return next(
        (frame[column] for column in frame if canonicalize(str(column)) == canonicalize(name)), None
    )


def require_column(frame: pd.DataFrame, name: str) -> pd.Series:
    """Returns the column whose canonical name matches `name`, or raises a `UserError`."""
    return frame.iloc[:, find_index("column", name, map(str, frame))]


def to_text(cells: pd.Series) -> pd.Series:
    """Converts cells to strings: integers have no decimal point, and missing values are `""`."""
    return cells.convert_dtypes().astype("string").fillna("")


def is_missing(cells: pd.Series) -> pd.Series:
    return cells.isna() if cells.dtype.kind in "iuf" else cells.str.lower().isin(MISSING)


def _remove_thousands_separators(cells: pd.Series) -> pd.Series:
    """Removes them if a cell such as `1,234.5` or `1.234,5` shows which mark they are."""
    for separator, point in ((",", r"\."), (r"\.", ","), ("[ '\xa0\u202f]", "[.,]")):
        marked = cells[cells.str.contains(separator)]
        grouped = rf"[-+]?[1-9]\d{{0,2}}({separator}\d{{3}})+"
        if (
            marked.str.fullmatch(rf"{grouped}({point}\d+)?").all()
            and marked.str.fullmatch(rf"{grouped}({point}\d+|{separator}\d{{3}})").any()
        ):
            return cells.str.replace(separator, "", regex=True)
    return cells


def parse_numbers(cells: pd.Series) -> pd.Series:
    """Converts cells to floats, with NaN for any that is not a finite number."""
    if cells.dtype.kind not in "iuf":
        comma_cells = cells[cells.str.contains(",", regex=False)]
        if len(comma_cells):
            cells = _remove_thousands_separators(cells)
            comma_cells = cells[cells.str.contains(",", regex=False)]
        if len(comma_cells) and comma_cells.str.fullmatch(r"[-+]?\d*,\d+([eE][-+]?\d+)?").all():
            may_be_thousands = comma_cells.str.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}").all()
            if cells.str.contains(".", regex=False).any() or (
                may_be_thousands and not cells.attrs.get("decimal_comma")
            ):
                raise UserError(
                    f"Row {comma_cells.index[0]}, column {cells.name!r}: the comma in "
                    f"{comma_cells.iloc[0]!r} could mark decimals or thousands. Save the "
                    "numbers with a decimal point and no thousands separator."
                )
            cells = cells.str.replace(",", ".", regex=False)
        cells = cells.str.replace("\N{MINUS SIGN}", "-")
        # Arrow's cast is five times as fast as `pd.to_numeric`, but rejects non-numeric text.
        cells = cells.where(cells.str.fullmatch(_NUMBER_PATTERN)).astype("float64[pyarrow]")
    values = cells.astype("float64")
    return values.where(np.isfinite(values))


def to_numbers(cells: pd.Series) -> np.ndarray:
    """Converts cells to floats, with NaN for missing ones. Any other text is an error."""
    values = parse_numbers(cells)
    unparsed = cells[values.isna()]
    invalid = unparsed[~is_missing(unparsed)]
    if len(invalid):
        raise UserError(
            f"Row {invalid.index[0]}, column {cells.name!r}: {str(invalid.iloc[0])!r} is not a "
            f"valid number ({len(invalid)} such cells). Correct it, or leave the cell empty."
        )
    return values.to_numpy()
