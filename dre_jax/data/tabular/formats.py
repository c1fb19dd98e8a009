"""File suffixes of the supported table formats. This module does not import pandas."""

from pathlib import PurePath

PARQUET_SUFFIXES = (".parquet",)
SPREADSHEET_SUFFIXES = (".xlsx", ".xls", ".xlsm", ".ods")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".lzma", ".zip", ".zst", ".lz4")
FIRST_SHEET = "[first]"
"""The value of `data.sheets` that selects the first table. No sheet name has a bracket."""


def is_table_file(path: str | PurePath) -> bool:
    """Returns whether `path` has the suffix of Parquet, a spreadsheet or (compressed) text."""
    path = PurePath(path)
    suffix = path.suffix.lower()
    if suffix in COMPRESSION_SUFFIXES:
        return path.with_suffix("").suffix.lower() in TEXT_SUFFIXES
    return suffix in (*PARQUET_SUFFIXES, *SPREADSHEET_SUFFIXES, *TEXT_SUFFIXES)
