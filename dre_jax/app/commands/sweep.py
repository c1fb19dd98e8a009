"""The command `sweep`: trains every job of a plan, and prints the tables."""

import argparse
import contextlib
import sys
import traceback

from etils import epath

from dre_jax.app import migrations, sources
from dre_jax.app.commands.table import list_table_files, write_tables
from dre_jax.app.config_request import ConfigRequest
from dre_jax.app.console import log_progress, print_result
from dre_jax.app.output_files import PLAN_FILE, check_no_foreign_files, slugify
from dre_jax.app.pipeline import train_run
from dre_jax.app.run_directory import RunMetadata, read_started_run
from dre_jax.app.source_cache import SourceCache
from dre_jax.app.sweeps import plan, workers
from dre_jax.core.errors import TrainingInterrupted, UserError, format_choices
from dre_jax.data.splits import has_declared_splits
from dre_jax.runtime import sharding


def _find_migrated_run(directory: epath.Path) -> RunMetadata | None:
    """Returns the metadata of a run of the sweep that was started in format 1, if there is one."""
    for job in plan.read_plan(directory):
        with contextlib.suppress(UserError):  # The job reports its own error when it runs.
            stored = read_started_run(directory / job.folder)
            if stored and migrations.is_migrated(stored.dataset):
                return stored
    return None


def _run_jobs(request: ConfigRequest, directory: epath.Path) -> int:
    """Runs this worker's jobs in one process, so that they share data and compiled steps."""
    read_source = SourceCache().read_source
    migrated = _find_migrated_run(directory)
    if migrated:
        jobs = plan.plan_jobs(request, migrated.dataset["domains"])
    else:
        config = request.resolve()
        data = read_source(config).data
        holds_out = sources.get_test_domain(config, data) is not None or not has_declared_splits(
            data
        )
        jobs = plan.plan_jobs(request, data.domain_names, holds_out_domains=holds_out)
    rank, worker_count = workers.get_worker_rank()
    if rank == 0:
        plan.extend_plan(directory, jobs)
    jobs, failed = jobs[rank::worker_count], []
    for number, job in enumerate(jobs, 1):
        log_progress(f"[{number}/{len(jobs)}] {job.folder}")
        overrides = {"seed": job.seed, "data.test_domain": job.test_domain, **job.settings}
        config = request.resolve(job.method, overrides)
        if migrated:  # New jobs use the protocol of the others, so that their scores compare.
            migrations.adopt_added_settings(
                config, migrated.config, migrated.dataset, request.overrides
            )
        try:
            train_run(config, directory / job.folder, read_source, request.overrides)
        except TrainingInterrupted:
            raise
        except Exception as error:  # One failing job must not abort the others.
            cause = error if isinstance(error, UserError) else traceback.format_exc()
            log_progress(f"{job.folder} failed: {cause}")
            failed.append(job.folder)
    if failed:
        log_progress(f"{len(failed)} runs failed: {format_choices(failed)}")
    return 1 if failed else 0


def run_command(flags: argparse.Namespace) -> int:
    request = ConfigRequest.parse(flags.config, flags.overrides)
    directory = epath.Path(flags.workdir or f"runs/{slugify(request.file.stem)}-sweep").expanduser()
    check_no_foreign_files(directory, [PLAN_FILE])
    check_no_foreign_files(directory, list(list_table_files(flags.selection).values()))
    gpus = [] if flags.distributed or flags.coordinator else workers.list_local_gpus()
    if len(gpus) > 1:
        status = workers.run_workers([sys.executable, "-m", "dre_jax.main", *flags.arguments], gpus)
    else:
        status = _run_jobs(request, directory)
    if workers.get_worker_rank()[1] == 1 and sharding.is_primary_process():
        print_result(write_tables(directory, flags.selection, flags.format))
    return status
