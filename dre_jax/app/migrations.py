"""Opens runs of format 1 with the settings that reproduce their splits, scaling and training."""

from collections.abc import Collection, Mapping
from typing import Any

from flax import traverse_util
from ml_collections import ConfigDict

from dre_jax.app.config import affects_training, flatten_config
from dre_jax.app.defaults import base_config
from dre_jax.core.errors import lookup_choice
from dre_jax.data.registry import DATA_KINDS

FORMAT_1_SETTINGS: dict[str, Any] = {"data.protocol": "published", "data.domains_per_batch": 0}
"""The values that reproduce format 1, for keys that it lacks and whose defaults do not."""

_ADDED_KEYS = "keys_added_since_format_1"


def migrate_format_1(
    settings: Mapping[str, Any], dataset: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns complete settings, and the data description with a list of the added keys."""
    kind, stored = settings["data"]["kind"], traverse_util.flatten_dict(dict(settings), sep=".")
    kind_settings = lookup_choice("data.kind", kind, DATA_KINDS).format_1_settings
    defaults = flatten_config(base_config(kind)) | FORMAT_1_SETTINGS
    defaults |= {f"data.{key}": value for key, value in kind_settings.items()}
    added_keys = sorted(defaults.keys() - stored.keys())
    settings = traverse_util.unflatten_dict(defaults | stored, sep=".")
    return dict(settings), {**dataset, _ADDED_KEYS: added_keys}


def is_migrated(dataset: Mapping[str, Any]) -> bool:
    """Returns whether the run that stores the description `dataset` was started in format 1."""
    return _ADDED_KEYS in dataset


def adopt_added_settings(
    config: ConfigDict, stored: ConfigDict, dataset: Mapping[str, Any], overrides: Collection[str]
) -> None:
    """Sets the keys that format 1 lacks to their `stored` values, except those in `overrides`.

    The command that started a run then resumes it, whatever the defaults of those keys are.
    """
    current, previous = flatten_config(config), flatten_config(stored)
    keys = set(dataset.get(_ADDED_KEYS, ())) & current.keys() - set(overrides)
    config.update_from_flattened_dict({key: previous[key] for key in keys if affects_training(key)})
