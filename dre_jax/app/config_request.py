"""Resolves `--config=FILE[:SUFFIXES]` and `--config.KEY=VALUE` to a complete config."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from ml_collections import ConfigDict

import dre_jax
from dre_jax.app.config import (
    apply_overrides,
    get_training_method,
    load_python_file,
    split_comma_list,
)
from dre_jax.app.stages.registry import list_stages
from dre_jax.core.errors import UserError, format_choices
from dre_jax.methods.registry import METHODS

_HOOKS = ("get_data", "get_model", "get_method")


def list_shipped_configs() -> dict[str, Path]:
    """Returns the config files by name. A wheel has them in the package, a checkout beside it."""
    package = Path(dre_jax.__file__).parent
    parent = package if (package / "configs").is_dir() else package.parent
    return {path.stem: path for path in sorted(parent.glob("configs/*.py"))}


def _check_method_name(name: str, variants: Sequence[str] = ()) -> None:
    if name not in METHODS and not name.endswith(".py"):
        choices = format_choices([*METHODS, *variants])
        raise UserError(f"Unknown method {name!r}. Choose from: {choices}, or a Python file.")


class ConfigRequest(NamedTuple):
    """The config arguments of a command. A sweep resolves one request once for each job."""

    file: Path
    variants: tuple[str, ...]
    method: str
    overrides: Mapping[str, Any]

    @classmethod
    def parse(cls, flag: str | None, overrides: Mapping[str, str]) -> Self:
        """Parses the value of `--config`, and checks that its file and suffixes exist."""
        shipped = list_shipped_configs()
        name, _, suffix_list = (flag or "").partition(":")
        if not Path(name).is_file() and name not in shipped:
            problem = f"There is no config {name!r}" if name else "--config is required"
            raise UserError(f"{problem}. Give a Python file, or one of: {format_choices(shipped)}.")
        file = (Path(name) if Path(name).is_file() else shipped[name]).absolute()
        if file.suffix != ".py" or "get_config" not in load_python_file(file):
            raise UserError(f"{file} is not a Python file that defines get_config().")
        variants = [v for v in load_python_file(file).get("VARIANTS", {}) if v not in METHODS]
        suffixes = split_comma_list(suffix_list)
        methods = [suffix for suffix in suffixes if suffix not in variants]
        for method in methods:
            _check_method_name(method, variants)
        if len(methods) > 1:
            raise UserError(
                f"--config takes one method, got {format_choices(methods)}. `sweep` runs several."
            )
        overrides = dict(overrides)
        method = overrides.pop("method", "".join(methods))
        return cls(file, tuple(s for s in suffixes if s in variants), method, overrides)

    def resolve(self, method: str = "", extra: Mapping[str, Any] | None = None) -> ConfigDict:
        """Applies the file, the method's settings, the variants, the command line and `extra`."""
        definitions = load_python_file(self.file)
        config = definitions["get_config"]()
        config.name = self.file.stem
        config.hooks = str(self.file) if any(hook in definitions for hook in _HOOKS) else ""
        variants = definitions.get("VARIANTS", {})
        for variant in self.variants:
            config.method = variants[variant].get("method", config.method)
        method = method or self.method or config.method
        if method != "custom" or "get_method" not in definitions:
            _check_method_name(method)
        config.method = str(Path(method).absolute()) if method.endswith(".py") else method
        overrides = {**self.overrides, **(extra or {})}
        apply_overrides(config, overrides)  # They may select the base method.
        if spec := METHODS.get(get_training_method(config)):
            apply_overrides(config, spec.settings)
        for variant in (method, *self.variants):
            settings = variants.get(variant, {})
            apply_overrides(config, {k: v for k, v in settings.items() if k != "method"})
        apply_overrides(config, overrides)
        for stage in list_stages(config):
            stage.configure(config, overrides)
        if config.data.root:
            config.data.root = str(Path(config.data.root).expanduser().absolute())
        return config
