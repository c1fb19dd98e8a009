"""Reading, overriding and comparing configs."""

import difflib
import functools
import math
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flax import traverse_util
from ml_collections import ConfigDict

from dre_jax.app.defaults import base_config
from dre_jax.core.errors import UserError, format_choices
from dre_jax.methods.registry import METHODS, get_config_section

_BOOLEANS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
_TYPE_NAMES = {bool: "true or false", int: "an integer", tuple: "comma-separated numbers"}
_MINIMUMS = {
    "data.image_size": 8,
    "data.batch_per_domain": 1,
    "data.per_site": 2,
    "train.steps": 1,
    "train.eval_every": 1,
    "train.micro_batches": 1,
    "train.average_from": -1,
    "diet.test_deviation": -1,
    "sweep.trials": 1,
}
# These keys change no trained weight. The data may move, since its fingerprint is compared.
_NON_TRAINING_KEYS = ("sweep.", "eval.", "data.root", "data.url", "name", "hooks")


@functools.cache
def load_python_file(path: Path) -> Mapping[str, Any]:
    """Executes a Python file, and returns its global names."""
    if not path.is_file():
        raise UserError(f"The file {path} does not exist.")
    return runpy.run_path(str(path))


def get_hook(config: ConfigDict, name: str) -> Any:
    """Returns the function `name` of the user's config file, or `None`."""
    return load_python_file(Path(config.hooks)).get(name) if config.hooks else None


def flatten_config(config: ConfigDict | Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings by dotted key."""
    return traverse_util.flatten_dict(ConfigDict(config).to_dict(), sep=".")


def split_comma_list(text: str) -> list[str]:
    """Returns the items of a comma-separated setting."""
    return [item.strip() for item in text.split(",") if item.strip()]


def get_method_name(config: ConfigDict) -> str:
    """Returns the display name of the method, which may be given as a file."""
    return Path(config.method).stem


def get_training_method(config: ConfigDict) -> str:
    """Returns the method that trains the model: for a post-training method, its `base_method`."""
    spec = METHODS.get(config.method)
    return config[config.method].base_method if spec and not spec.factory else config.method


def _parse_value(key: str, text: str, default: Any) -> Any:
    try:
        if isinstance(default, bool):
            return _BOOLEANS[text.lower()]
        if isinstance(default, tuple):
            return tuple(map(float, split_comma_list(text)))
        value = type(default)(text)
    except (KeyError, ValueError):
        type_name = _TYPE_NAMES.get(type(default), "a number")
        raise UserError(f"{key} must be {type_name}, got {text!r}.") from None
    minimum = _MINIMUMS.get(key, 0)
    if isinstance(value, int | float) and not minimum <= value < math.inf:
        raise UserError(f"{key} must be finite and at least {minimum}, got {text}.")
    return value


def apply_overrides(config: ConfigDict, overrides: Mapping[str, Any]) -> None:
    """Sets dotted keys in place. A string is parsed as the type of the key's current value."""
    current = flatten_config(config)
    for key, value in overrides.items():
        if key not in current:
            section_keys = [k for k in current if k.split(".")[0] == key.split(".")[0]]
            matches = difflib.get_close_matches(key, current, 1, 0.75)
            hint = f" Did you mean {matches[0]}?" if matches else ""
            raise UserError(
                f"Unknown key {key!r}.{hint} Choose from: {format_choices(section_keys or config)}."
            )
        if isinstance(value, str):
            value = _parse_value(key, value, current[key])
        config.update_from_flattened_dict({key: value})


def restore_config(stored: Mapping[str, Any]) -> ConfigDict:
    """Returns the config of parsed JSON. Keys that it lacks take their defaults."""
    config = base_config(stored["data"]["kind"])
    with config.ignore_type():
        config.update(stored)
    lists = {k: tuple(v) for k, v in flatten_config(config).items() if isinstance(v, list)}
    with config.ignore_type():
        config.update_from_flattened_dict(lists)
    return config


def list_unused_sections(config: ConfigDict) -> tuple[str, ...]:
    """Returns the key prefixes of the methods that the run does not use."""
    used = (config.method, get_config_section(get_training_method(config)))
    return tuple(f"{name}." for name in METHODS if name not in used)


def affects_training(key: str) -> bool:
    """Returns whether the setting `key` can change the trained weights."""
    return not key.startswith(_NON_TRAINING_KEYS)


def diff_configs(old_config: ConfigDict, new_config: ConfigDict) -> dict[str, tuple[Any, Any]]:
    """Returns the old and the new value of each differing key that affects the trained weights."""
    old, new = flatten_config(old_config), flatten_config(new_config)
    ignored_prefixes = _NON_TRAINING_KEYS + list_unused_sections(new_config)
    # JSON stores a tuple as a list, which `restore_config` converts back to a tuple.
    new = {key: tuple(value) if isinstance(value, list) else value for key, value in new.items()}
    return {
        key: (old.get(key), value)
        for key, value in new.items()
        if not key.startswith(ignored_prefixes) and old.get(key) != value
    }
