"""One run, from its config to its finished directory."""

from collections.abc import Callable, Collection

from etils import epath
from ml_collections import ConfigDict

from dre_jax.app import builders, migrations, run_data, run_directory, scoring, sources
from dre_jax.app.config import get_method_name
from dre_jax.app.console import log_progress
from dre_jax.app.output_files import CONFIG_FILE, MODEL_FILE, RESULTS_FILE
from dre_jax.app.run_directory import RunMetadata
from dre_jax.app.runs import Run, serialize_model
from dre_jax.app.source_cache import SourceCache
from dre_jax.app.stages.base_run import BASE_RUN_STAGE
from dre_jax.app.stages.registry import list_stages
from dre_jax.core.errors import UserError
from dre_jax.data.source import Source, StoredDataset
from dre_jax.data.splits import Splits
from dre_jax.evaluation.protocol import make_expert_vector
from dre_jax.runtime import files, sharding
from dre_jax.runtime.checkpoints import has_checkpoint

SourceParser = Callable[[ConfigDict, StoredDataset], Source]


def _read_resumable_run(directory: epath.Path, config: ConfigDict) -> RunMetadata | None:
    """Returns the metadata of the run to continue in `directory`, and refuses other settings."""
    stored = run_directory.read_started_run(directory)
    if stored:
        is_extensible = all(stage.is_extensible(config) for stage in list_stages(config))
        run_directory.check_same_settings(
            directory, stored.config, config, is_extensible=is_extensible
        )
    return stored


def _read_stored_dataset(
    directory: epath.Path, config: ConfigDict, overrides: Collection[str]
) -> StoredDataset:
    """Returns the data description that the run must follow: its own, or that of its base run."""
    if stored := run_directory.read_started_run(directory):
        migrations.adopt_added_settings(config, stored.config, stored.dataset, overrides)
        # Other settings are refused before the stored schema is applied to possibly other data.
        comparable = ConfigDict(config.to_dict())
        comparable.data.test_domain = stored.config.data.test_domain
        _read_resumable_run(directory, comparable)
        return stored.dataset
    if list_stages(config)[0] is BASE_RUN_STAGE:
        base = run_directory.read_metadata(epath.Path(config[config.method].base_run).expanduser())
        return base.dataset if base.config.data.kind == config.data.kind else None
    return None


def _choose_directory(
    config: ConfigDict, workdir: epath.PathLike | None, read_source: SourceParser
) -> epath.Path:
    if workdir:
        return epath.Path(workdir).expanduser()
    return run_directory.find_migrated_default_path(config) or run_directory.make_default_path(
        config, sources.get_test_domain(config, read_source(config, None).data)
    )


def _is_complete(directory: epath.Path, stored: RunMetadata | None, config: ConfigDict) -> bool:
    """Returns whether `directory` has results for `config.train.steps` steps."""
    if not (stored and run_directory.is_finished(directory)):
        return False
    if stored.config.train.steps != config.train.steps and not has_checkpoint(directory):
        raise UserError(f"{directory} has no checkpoint to continue from. Use a new --workdir.")
    return stored.config.train.steps == config.train.steps


def _encode_metadata(run: Run) -> bytes:
    return run_directory.encode_metadata(RunMetadata(run.config, run.dataset, run.architecture))


def _run_stages(run: Run, source: Source, splits: Splits, stored: RunMetadata | None) -> None:
    """Trains and scores `run`, then writes all of its outputs in one step.

    Until then, a finished run that is being extended keeps its config, model and results.
    """
    outputs = {}
    is_extension = stored is not None and run_directory.is_finished(run.directory)
    sharding.sync_hosts("inspect_run_directory")
    if stored and is_extension:
        archived_name = f"results_{stored.config.train.steps}_steps.json"
        if not (run.directory / archived_name).exists():
            outputs[archived_name] = (run.directory / RESULTS_FILE).read_bytes()
    else:
        files.write_bytes(run.directory / CONFIG_FILE, _encode_metadata(run))
    for stage in list_stages(run.config):
        run = stage.train(run, splits)
    log_progress("Evaluating.")
    run = scoring.score_trained_run(run, splits)
    outputs[MODEL_FILE] = serialize_model(run, run.variables)
    outputs |= run_data.encode_training_digests(source, splits)
    outputs |= scoring.render_run_files(run, source, splits)
    # The last file commits the run: `results.json`, or the larger `train.steps` of an extension.
    metadata = {CONFIG_FILE: _encode_metadata(run)}
    files.write_files(run.directory, outputs | metadata if is_extension else metadata | outputs)
    sharding.sync_hosts("write_results")


def train_run(
    config: ConfigDict,
    workdir: epath.PathLike | None,
    read_source: SourceParser | None = None,
    overrides: Collection[str] = (),
) -> epath.Path:
    """Trains, evaluates and reports, or does what remains of that. Returns the run directory.

    Args:
        read_source: A replacement for `sources.parse_source`, such as a cache.
        overrides: The keys that the user set, which a run of format 1 must match.
    """
    # Settings are checked before the data is read, so that a typo causes no download.
    builders.make_method(config)
    expert = builders.make_evaluation_options(config)["expert"]
    read_source = read_source or SourceCache().read_source
    directory = _choose_directory(config, workdir, read_source)
    stored_dataset = _read_stored_dataset(directory, config, overrides)
    source = read_source(config, stored_dataset)
    del read_source  # A cache of this call would keep the parsed table during training.
    test_domain = sources.get_test_domain(config, source.data)
    config.data.test_domain = test_domain or "none"
    stored = _read_resumable_run(directory, config)
    source, splits = sources.split_source(config, source, stored_dataset)
    make_expert_vector(expert, source.data)
    if stored:
        run_directory.check_same_data(directory, stored.dataset, source.describe())
    if _is_complete(directory, stored, config):
        with run_directory.lock_run_directory(directory):  # Another process may be extending it.
            log_progress(f"{directory} is finished. `evaluate` scores it again.")
        return directory

    first_stage = list_stages(config)[0]
    architecture = stored.architecture if stored else first_stage.resolve_architecture(config)
    metadata = RunMetadata(config, stored.dataset if stored else source.describe(), architecture)
    results = scoring.make_initial_results(get_method_name(config), splits.train, test_domain, [])
    run = Run(directory, *metadata, *first_stage.build_model(metadata), results, [])
    run = scoring.diagnose_untrained_run(run, splits)
    log_progress(f"Run directory: {directory}")
    with run_directory.lock_run_directory(directory):
        if stored := _read_resumable_run(directory, config):  # Another worker may have run.
            run_directory.check_same_data(directory, stored.dataset, run.dataset)
        if not _is_complete(directory, stored, config):
            log_progress(
                f"{results['method']}: {len(splits.train):,} training examples; "
                f"held-out domain: {test_domain or 'none'}."
            )
            for note in run.results["notes"]:
                log_progress(f"Note: {note}")
            _run_stages(run, source, splits, stored)
    return directory
