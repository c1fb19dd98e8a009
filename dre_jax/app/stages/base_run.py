"""The stage that takes a trained model from the finished run in a method's `base_run`."""

from collections.abc import Mapping
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from dre_jax.app.config import apply_overrides
from dre_jax.app.output_files import RESULTS_FILE
from dre_jax.app.run_directory import RunMetadata, read_metadata, read_versioned_json
from dre_jax.app.runs import Run, open_run
from dre_jax.app.stages.fit import FIT_STAGE
from dre_jax.core.errors import UserError
from dre_jax.core.types import Model, Variables
from dre_jax.data.splits import Splits
from dre_jax.runtime import files
from dre_jax.runtime.metric_logger import LOG_FILE, encode_history, read_history


def _get_base_directory(config: ConfigDict) -> epath.Path:
    return epath.Path(config[config.method].base_run).expanduser()


def _configure(config: ConfigDict, overrides: Mapping[str, Any]) -> None:
    """Copies the data settings, the model and the seed of the base run."""
    base = read_metadata(_get_base_directory(config)).config
    if base.data.kind == config.data.kind:
        data_settings = {f"data.{key}": value for key, value in base.data.items()}
        apply_overrides(config, data_settings | dict(overrides))
    config.model, config.seed = base.model, base.seed
    config.train.precision = base.train.precision


def _build_model(metadata: RunMetadata) -> tuple[Model, Variables]:
    base = open_run(_get_base_directory(metadata.config))
    if any(base.dataset[key] != metadata.dataset[key] for key in ("fingerprint", "example_shape")):
        raise UserError(f"{base.directory} was trained on other data, or at another image size.")
    if base.config.data.test_domain != metadata.config.data.test_domain:
        raise UserError(
            f"data.test_domain must be {base.config.data.test_domain!r}, as in {base.directory}, "
            f"got {metadata.config.data.test_domain!r}."
        )
    return base.model, base.variables


def _copy_training_log(run: Run, splits: Splits) -> Run:
    del splits
    directory = _get_base_directory(run.config)
    history = read_history(directory / LOG_FILE)
    files.write_bytes(run.directory / LOG_FILE, encode_history(history))
    base_results = read_versioned_json(directory / RESULTS_FILE)
    results = {key: base_results[key] for key in ("selected", "train_seconds")}
    return run._replace(history=history, results=run.results | results)


BASE_RUN_STAGE = FIT_STAGE._replace(
    train=_copy_training_log,
    configure=_configure,
    build_model=_build_model,
    resolve_architecture=lambda config: read_metadata(_get_base_directory(config)).architecture,
)
