"""The command `table`: reads the runs below a directory, and writes their tables."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path

from etils import epath
from ml_collections import ConfigDict

from dre_jax.app.config import flatten_config, get_method_name, list_unused_sections
from dre_jax.app.console import print_result
from dre_jax.app.output_files import CONFIG_FILE, RESULTS_FILE, check_no_foreign_files
from dre_jax.app.run_directory import RunMetadata, is_finished, read_metadata, read_versioned_json
from dre_jax.app.sweeps.plan import Job, read_plan
from dre_jax.core.errors import UserError
from dre_jax.data.registry import DATA_KINDS
from dre_jax.report import page, sweep_tables
from dre_jax.report.sweep_tables import SweepRecord
from dre_jax.report.table_formats import format_tables
from dre_jax.runtime import files

_SUFFIXES = {"html": "html", "text": "txt", "markdown": "md", "csv": "csv", "latex": "tex"}
# Runs that differ only in these keys belong to the same row.
_NON_VARIANT_KEYS = (
    "seed",
    "data.test_domain",
    "data.root",
    "sweep.",
    "eval.max",
    "eval.brief",
    "name",
    "hooks",
)


def name_variants(configs: Sequence[ConfigDict]) -> list[str]:
    """Names each config by its method, and the settings that differ between runs of that method."""
    all_settings, row_names = [flatten_config(config) for config in configs], []
    for config, settings in zip(configs, all_settings, strict=True):
        peers = [other for other in all_settings if other["method"] == config.method]
        ignored_prefixes = _NON_VARIANT_KEYS + list_unused_sections(config)
        differences = [
            f"{key}={value}"
            for key, value in settings.items()
            if not key.startswith(ignored_prefixes) and any(p.get(key) != value for p in peers)
        ]
        row_names.append(" ".join([get_method_name(config), *differences]))
    return row_names


def _find_runs(directory: epath.Path) -> dict[epath.Path, Job | None]:
    """Returns the run directories below `directory`, each with its job if a sweep planned it."""
    if (directory / CONFIG_FILE).exists():
        return {directory: None}
    if jobs := read_plan(directory):
        return {directory / job.folder: job for job in jobs}
    children = [child for child in sorted(directory.iterdir()) if child.is_dir()]
    return {path: job for child in children for path, job in _find_runs(child).items()}


def _get_data_identity(run: RunMetadata) -> object:
    # A hook may generate data from the seed, and in format 1 a table's fingerprint covers its
    # encoding, which depends on the held-out domain.
    if run.config.hooks or (run.dataset["encoding"] and not run.dataset.get("schema")):
        return [run.dataset[key] for key in ("count", "classes", "domains")]
    return run.dataset["fingerprint"]


def _check_same_data(metadata: Mapping[epath.Path, RunMetadata]) -> None:
    """Raises a `UserError` if runs have different data, unless they vary settings of one source."""

    def get_reader_settings(config: ConfigDict) -> dict[str, object]:
        return {key: config.data[key] for key in DATA_KINDS[config.data.kind].settings}

    distinct: list[tuple[epath.Path, RunMetadata]] = []
    for path, run in metadata.items():
        if any(_get_data_identity(run) == _get_data_identity(other) for _, other in distinct):
            continue
        for other_path, other in distinct:
            is_same_source = all(
                run.config.data.get(key) == other.config.data.get(key)
                for key in ("kind", "root", "target")
            )
            if not is_same_source or get_reader_settings(run.config) == get_reader_settings(
                other.config
            ):
                raise UserError(
                    f"{other_path} and {path} were trained on different data. Give `table` a "
                    "directory with the runs of one data set."
                )
        distinct.append((path, run))


def read_records(directory: epath.Path) -> tuple[list[SweepRecord], str]:
    """Returns a record of each planned or existing run, and the kind of their data."""
    runs = _find_runs(directory) if directory.is_dir() else {}
    metadata = {path: read_metadata(path) for path in runs if (path / CONFIG_FILE).exists()}
    if not metadata:
        raise UserError(f"{directory} holds no runs.")
    _check_same_data(metadata)
    # Selection chooses between the trials of a job, so their settings do not name a row.
    untuned = [path for path in metadata if not ((job := runs[path]) and job.trial)]
    row_names = dict(
        zip(untuned, name_variants([metadata[path].config for path in untuned]), strict=True)
    )
    row_names_by_sweep = {
        path.parent.parent: name for path, name in row_names.items() if runs[path]
    }
    records = []
    for path, job in runs.items():
        results = read_versioned_json(path / RESULTS_FILE) if is_finished(path) else None
        if job is None:
            config = metadata[path].config
            fields = row_names[path], config.data.test_domain, config.seed
        else:
            name = row_names.get(path) or row_names_by_sweep.get(path.parent.parent)
            fields = name or Path(job.method).stem, job.test_domain, job.seed
        records.append(SweepRecord(*fields, job.settings if job else {}, results))
    return records, next(iter(metadata.values())).config.data.kind


def list_table_files(selection: str) -> dict[str, str]:
    """Returns the name of the file of each format, with the HTML page first."""
    stem = "tables" if selection == "validation" else f"tables_{selection}"
    return {style: f"{stem}.{suffix}" for style, suffix in _SUFFIXES.items()}


def write_tables(directory: epath.Path, selection: str, style: str) -> str:
    """Writes `tables.{html,txt,md,csv,tex}` to `directory`, and returns the tables in `style`."""
    records, kind = read_records(directory)
    tables, file_names = (
        sweep_tables.make_tables(records, selection, kind),
        list_table_files(selection),
    )
    check_no_foreign_files(directory, list(file_names.values()))
    texts = {"html": page.render_tables(directory.name, tables)}
    texts |= {s: format_tables(tables, s) for s in file_names if s != "html"}
    contents = {file_names[s]: text.encode(errors="replace") for s, text in texts.items()}
    files.write_files(directory, contents)
    return texts[style]


def run_command(flags: argparse.Namespace) -> int:
    directories = flags.inputs or [flags.workdir]
    if len(directories) != 1 or not directories[0]:
        raise UserError("Usage: dre table SWEEP_DIRECTORY")
    directory = epath.Path(directories[0]).expanduser()
    print_result(write_tables(directory, flags.selection, flags.format))
    return 0
