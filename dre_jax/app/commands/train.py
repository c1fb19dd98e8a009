"""The command `train`: one run or, for a config that defines `COMPARE`, one run per method."""

import argparse

from etils import epath

from dre_jax.app.commands.compare import compare_runs
from dre_jax.app.config import load_python_file
from dre_jax.app.config_request import ConfigRequest
from dre_jax.app.console import print_result
from dre_jax.app.output_files import (
    REPORT_FILE,
    REPORT_FILES,
    RESULTS_FILE,
    choose_output_directory,
    slugify,
)
from dre_jax.app.pipeline import train_run
from dre_jax.app.run_directory import read_versioned_json
from dre_jax.app.scoring import format_summary
from dre_jax.app.source_cache import SourceCache


def run_command(flags: argparse.Namespace) -> int:
    request = ConfigRequest.parse(flags.config, flags.overrides)
    config, methods = request.resolve(), load_python_file(request.file).get("COMPARE", ())
    if request.method or not methods:
        directory = train_run(config, flags.workdir, overrides=request.overrides)
        run_directories = [directory]
    else:
        workdir = flags.workdir or f"runs/{slugify(config.name)}-seed{config.seed}"
        directory = choose_output_directory(workdir, epath.Path(), REPORT_FILES)
        read_source = SourceCache().read_source
        run_directories = [
            train_run(request.resolve(method), directory / method, read_source, request.overrides)
            for method in methods
        ]
        compare_runs(run_directories, directory)
    for run_directory in run_directories:
        print_result(format_summary(read_versioned_json(run_directory / RESULTS_FILE)))
    print_result(f"Report: {directory / REPORT_FILE}")
    return 0
