"""Formats tables as plain text, Markdown, LaTeX or CSV."""

import csv
import io
import re
from collections.abc import Iterator, Sequence

from tabulate import tabulate

from dre_jax.report.csv_escaping import escape_csv_formula
from dre_jax.report.records import Table

MISSING_CELL = "n/a"
INCOMPLETE_MARKER = "*"
ERROR_SEPARATOR = " ± "
CELL_LEGEND = "Mean ± standard error over seeds. *: some seeds are missing. n/a: all are missing."

_CSV_HEADER = ("table", "row", "column", "value", "standard_error", "complete", "note")
_LATEX_SYMBOLS = str.maketrans({"±": r"$\pm$", "↑": r"$\uparrow$", "↓": r"$\downarrow$"})


def _join_paragraphs(*paragraphs: str) -> str:
    return "\n\n".join(filter(None, paragraphs))


def _format_text(table: Table) -> str:
    body = tabulate(table.rows, table.header, disable_numparse=True)
    return _join_paragraphs(table.title, body, table.note)


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\|<>\[\]`*&]", r"\\\g<0>", text)


def _format_markdown(table: Table) -> str:
    header, *rows = (list(map(_escape_markdown, row)) for row in [table.header, *table.rows])
    body = tabulate(rows, header, "github", disable_numparse=True)
    return _join_paragraphs(f"### {table.title}", body, _escape_markdown(table.note))


def _format_latex(table: Table) -> str:
    body = tabulate(table.rows, table.header, "latex_booktabs", disable_numparse=True)
    caption = f"{table.title}. {table.note}".strip().replace("%", r"\%")
    text = "\n".join([r"\begin{table}", rf"\caption{{{caption}}}", body, r"\end{table}"])
    return text.translate(_LATEX_SYMBOLS)


def _iterate_csv_rows(table: Table) -> Iterator[list[object]]:
    """Yields a row for each cell, with its mean and standard error in separate columns."""
    label_count = table.label_columns
    note = table.note.removesuffix(f". {CELL_LEGEND}")
    for row in table.rows:
        label = " / ".join(row[:label_count])
        for column, cell in zip(table.header[label_count:], row[label_count:], strict=True):
            value, _, error = cell.removesuffix(INCOMPLETE_MARKER).partition(ERROR_SEPARATOR)
            is_complete = not cell.endswith((INCOMPLETE_MARKER, MISSING_CELL))
            yield [table.title, label, column, value, error, is_complete, note]


def _format_csv(tables: Sequence[Table]) -> str:
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(_CSV_HEADER)
    for table in tables:
        writer.writerows(map(escape_csv_formula, row) for row in _iterate_csv_rows(table))
    return buffer.getvalue()


_TABLE_FORMATTERS = {"text": _format_text, "markdown": _format_markdown, "latex": _format_latex}


def format_tables(tables: Sequence[Table], style: str) -> str:
    """Formats all tables as one document in `style`: `text`, `markdown`, `latex` or `csv`."""
    if style == "csv":
        return _format_csv(tables)
    return "\n\n\n".join(map(_TABLE_FORMATTERS[style], tables)) + "\n"
