"""The metadata of a run directory, and the rules for resuming in one."""

import contextlib
import importlib.metadata
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import filelock
from etils import epath
from ml_collections import ConfigDict

from dre_jax.app import migrations
from dre_jax.app.config import diff_configs, get_method_name, restore_config
from dre_jax.app.output_files import (
    BASE_MODEL_FILE,
    CONFIG_FILE,
    DIGESTS_FILE,
    EVALUATION_FILES,
    MODEL_FILE,
    RESULTS_FILE,
    check_no_foreign_files,
    slugify,
)
from dre_jax.core.errors import UserError, format_choices
from dre_jax.data import names
from dre_jax.runtime import files, sharding
from dre_jax.runtime.checkpoints import CHECKPOINT_DIRECTORY, has_checkpoint
from dre_jax.runtime.metric_logger import LOG_FILE

FORMAT = 2

_RUN_FILES = (
    CONFIG_FILE,
    *EVALUATION_FILES,
    MODEL_FILE,
    BASE_MODEL_FILE,
    DIGESTS_FILE,
    LOG_FILE,
    CHECKPOINT_DIRECTORY,
)
_LIBRARIES = "dre-jax jax jaxlib flax optax orbax-checkpoint grain numpy pillow".split()  # noqa: SIM905


class RunMetadata(NamedTuple):
    """The content of `config.json`: the settings, and the descriptions of the data and model."""

    config: ConfigDict
    dataset: dict[str, Any]
    architecture: dict[str, Any] | None


def make_default_path(config: ConfigDict, test_domain: str | None) -> epath.Path:
    """Returns the run directory that is used without `--workdir`."""
    parts = [config.name, get_method_name(config), test_domain or "all", f"seed{config.seed}"]
    return epath.Path("runs") / "-".join(map(slugify, parts))


def read_versioned_json(path: epath.Path) -> dict[str, Any]:
    """Reads a JSON file of this package, and refuses one of a later format."""
    content = files.read_json(path)
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise UserError(f"{path} was not written by dre-jax.")
    if content["format"] > FORMAT:
        raise UserError(f"{path} has format {content['format']}. Upgrade dre-jax to read it.")
    return content


def read_metadata(directory: epath.Path) -> RunMetadata:
    """Reads `config.json`."""
    if not (directory / CONFIG_FILE).exists():
        raise UserError(f"{directory} is not a run directory: it has no {CONFIG_FILE}.")
    stored = read_versioned_json(directory / CONFIG_FILE)
    dataset, architecture = stored.pop("dataset"), stored.pop("architecture", None)
    settings = {key: value for key, value in stored.items() if key not in ("format", "versions")}
    if stored["format"] == 1:
        settings, dataset = migrations.migrate_format_1(settings, dataset)
    return RunMetadata(restore_config(settings), dataset, architecture)


def encode_metadata(metadata: RunMetadata) -> bytes:
    """Returns the content of `config.json`, with the installed library versions."""
    versions = {}
    for name in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return files.encode_json(
        {
            "format": FORMAT,
            **metadata.config.to_dict(),
            "dataset": metadata.dataset,
            "architecture": metadata.architecture,
            "versions": versions,
        }
    )


def is_finished(directory: epath.Path) -> bool:
    """Returns whether `directory` holds results."""
    return (directory / RESULTS_FILE).exists()


def read_started_run(directory: epath.Path) -> RunMetadata | None:
    """Returns the metadata of the run in `directory`, unless it has saved nothing yet.

    Raises:
        UserError: If a run would overwrite files of another program there.
    """
    check_no_foreign_files(directory, _RUN_FILES)
    if not (directory / CONFIG_FILE).exists():
        return None
    stage_directories = [directory, *(path for path in directory.iterdir() if path.is_dir())]
    has_progress = is_finished(directory) or any(map(has_checkpoint, stage_directories))
    return read_metadata(directory) if has_progress else None


def find_migrated_default_path(config: ConfigDict) -> epath.Path | None:
    """Returns the default directory of `config` if it holds a run that was started in format 1.

    The name of that directory depends on the domains, which format 1 may have read differently.
    """
    pattern = make_default_path(config, "DOMAIN")
    for directory in sorted(pattern.parent.glob("*".join(pattern.name.rsplit("DOMAIN", 1)))):
        with contextlib.suppress(UserError):
            stored = read_started_run(directory)
            if stored and migrations.is_migrated(stored.dataset):
                root, domains = stored.config.data.root, stored.dataset["domains"]
                test_domain = names.resolve_test_domain(config.data.test_domain, domains)
                may_be_same_data = root == config.data.root or not Path(root).exists()
                if may_be_same_data and directory == make_default_path(config, test_domain):
                    return directory
    return None


def check_same_settings(
    directory: epath.Path, stored: ConfigDict, config: ConfigDict, *, is_extensible: bool
) -> None:
    """Raises a `UserError` if the settings differ, except in more steps of an extensible run."""
    differences = diff_configs(stored, config)
    if is_extensible and config.train.steps > stored.train.steps:
        del differences["train.steps"]
    if differences:
        changes = (f"{key} was {old!r}, now {new!r}" for key, (old, new) in differences.items())
        raise UserError(
            f"{directory} holds another run: {format_choices(changes)}. Use a new --workdir."
        )


def check_same_data(
    directory: epath.Path, stored: Mapping[str, Any], dataset: Mapping[str, Any]
) -> None:
    """Raises a `UserError` if the two descriptions of data sets have different fingerprints."""
    if stored["fingerprint"] != dataset["fingerprint"]:
        raise UserError(
            f"{directory} holds another run: the data has changed ({stored['count']:,} examples "
            f"then, {dataset['count']:,} now). Use a new --workdir."
        )


@contextlib.contextmanager
def lock_run_directory(directory: epath.Path) -> Iterator[None]:
    """Excludes other processes from `directory`, or raises a `UserError` if one holds it."""
    directory.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        is_locked = False
        if sharding.is_primary_process() and files.is_local(directory):
            try:
                stack.enter_context(filelock.FileLock(Path(directory) / ".lock", timeout=0))
            except filelock.Timeout:
                is_locked = True
        if sharding.reduce_any_host(is_locked):
            raise UserError(
                f"Another process holds {directory / '.lock'}. Wait, or use another --workdir. "
                "If no such process is running, delete that file."
            )
        yield
