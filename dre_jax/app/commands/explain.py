"""The command `explain`: predictions and maps for inputs without labels."""

import argparse
import csv
import hashlib
import io
import itertools
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from etils import epath

from dre_jax.app.config import apply_overrides
from dre_jax.app.console import print_result
from dre_jax.app.explanations import images
from dre_jax.app.explanations.predictions import Row
from dre_jax.app.output_files import PREDICTIONS_FILE
from dre_jax.app.runs import Run, open_run
from dre_jax.core.errors import UserError
from dre_jax.data.images.image_cache import get_file_identity
from dre_jax.report.csv_escaping import escape_csv_formula
from dre_jax.runtime import files
from dre_jax.runtime.metric_logger import encode_history, read_history

_ACCEPTED_KEYS = ("eval.explainer", "eval.layer", "data.missing_values", "data.sheets")
_PROGRESS_FILE = ".predictions.jsonl"
"""A header with the identity of an unfinished command, then the rows that it has completed."""


def _encode_csv(rows: Iterable[Row]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    for index, row in enumerate(rows):
        if index == 0:
            writer.writerow(map(escape_csv_formula, row))
        writer.writerow(map(escape_csv_formula, row.values()))
    return text.getvalue().encode(errors="replace")


def _check_unused(output_directory: Path, names: Sequence[str]) -> None:
    for name in names:
        if (output_directory / name).exists():
            raise UserError(f"{output_directory} already holds {name}. Use another --out.")


def _explain_images(run: Run, inputs: Sequence[Path], output_directory: Path) -> list[Row]:
    """Returns all rows, and skips the files that an interrupted identical command completed."""
    paths = images.list_image_paths(inputs)
    arguments = [run.results, run.config.eval.to_dict(), [get_file_identity(p) for p in paths]]
    header = {"command": hashlib.sha256(json.dumps(arguments).encode()).hexdigest()}
    progress_path = epath.Path(output_directory / _PROGRESS_FILE)
    records = read_history(progress_path)
    if records[:1] != [header]:
        _check_unused(output_directory, images.OUTPUT_DIRECTORIES)
        records = [header]
    files.write_bytes(progress_path, encode_history(records))
    with files.name_file_in_errors(progress_path), progress_path.open("ab") as progress_file:
        for row in images.explain_images(run, paths, output_directory, len(records) - 1):
            records.append({key: str(value) for key, value in row.items()})
            progress_file.write(encode_history(records[-1:]))
    return records[1:]


def write_explanations(run: Run, inputs: Sequence[Path], output_directory: Path) -> Path:
    """Writes `predictions.csv` and, for images, `maps/` and `overlays/`. Returns the former."""
    if missing := [path for path in inputs if not path.exists()]:
        raise UserError(f"The input {missing[0]} does not exist.")
    _check_unused(output_directory, [PREDICTIONS_FILE])
    rows: Iterable[Row]
    if run.dataset["encoding"]:
        from dre_jax.app.explanations import tables  # It imports pandas, which is slow.

        rows = itertools.chain.from_iterable(tables.explain_table(run, path) for path in inputs)
    else:
        rows = _explain_images(run, inputs, output_directory)
    files.write_bytes(epath.Path(output_directory / PREDICTIONS_FILE), _encode_csv(rows))
    (output_directory / _PROGRESS_FILE).unlink(missing_ok=True)
    return output_directory / PREDICTIONS_FILE


def run_command(flags: argparse.Namespace) -> int:
    if not (flags.workdir and flags.out and flags.inputs):
        raise UserError("Usage: dre explain --workdir=RUN --out=DIR INPUT...")
    if keys := [key for key in flags.overrides if key not in _ACCEPTED_KEYS]:
        raise UserError(f"explain takes {', '.join(_ACCEPTED_KEYS)}, got {keys[0]}.")
    run = open_run(flags.workdir)
    apply_overrides(run.config, flags.overrides)
    inputs = [Path(name).expanduser() for name in flags.inputs]
    print_result(f"Predictions: {write_explanations(run, inputs, Path(flags.out).expanduser())}")
    return 0
