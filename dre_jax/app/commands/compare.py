"""The command `compare`: one report that shows several runs on the same examples."""

import argparse
from collections.abc import Sequence

from etils import epath

from dre_jax.app.console import print_result
from dre_jax.app.output_files import REPORT_FILE, REPORT_FILES, choose_output_directory
from dre_jax.app.report_data import render_report_files
from dre_jax.app.run_data import read_run_data
from dre_jax.app.runs import Run, open_run
from dre_jax.core.errors import UserError
from dre_jax.runtime import files


def _describe_test_data(run: Run) -> tuple:
    return run.dataset["fingerprint"], run.dataset["example_shape"], run.results["test_domain"]


def compare_runs(run_directories: Sequence[epath.PathLike], out: epath.PathLike) -> epath.Path:
    """Writes the report to `out`, and returns its path."""
    runs = [open_run(directory) for directory in run_directories]
    for run in runs:
        if _describe_test_data(run) != _describe_test_data(runs[0]):
            raise UserError(
                f"{run.directory} has other data or another held-out domain than "
                f"{runs[0].directory}."
            )
    output_directory = choose_output_directory(out, epath.Path(), REPORT_FILES)
    source, splits = read_run_data(runs[0])
    grid_data = []
    if source.raster and any(
        run.dataset["encoding"] != runs[0].dataset["encoding"] for run in runs
    ):
        all_splits = [splits, *(read_run_data(run)[1] for run in runs[1:])]
        grid_data = [parts.out_of_domain or parts.in_domain for parts in all_splits]
    report_files = render_report_files(
        runs, splits.in_domain, splits.out_of_domain, source.raster, grid_data
    )
    files.write_files(output_directory, report_files)
    return output_directory / REPORT_FILE


def run_command(flags: argparse.Namespace) -> int:
    if not (flags.out and flags.inputs):
        raise UserError("Usage: dre compare --out=DIR RUN...")
    print_result(f"Report: {compare_runs(flags.inputs, flags.out)}")
    return 0
