"""Escapes CSV cells against formula injection in spreadsheets."""

import re

_NUMBER = re.compile(r"[-+]?\d*\.?\d+(e[-+]?\d+)?")


def escape_csv_formula(cell: object) -> str:
    """Returns the cell as text, with a leading apostrophe if a spreadsheet would evaluate it."""
    text = str(cell)
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return "'" + text if is_formula else text
