"""Reads a checkpoint from a safetensors file, a model directory or the Hugging Face hub."""

import contextlib
import dataclasses
import functools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import safetensors
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import disable_progress_bars

from dre_jax.core.errors import UserError

_WEIGHTS_FILE = "model.safetensors"
_INDEX_FILE = "model.safetensors.index.json"
_OPEN_CLIP_WEIGHTS_FILE = "open_clip_model.safetensors"
_OPEN_CLIP_CONFIG_FILE = "open_clip_config.json"
_CONFIG_FILES = ["config.json", "preprocessor_config.json", _OPEN_CLIP_CONFIG_FILE, _INDEX_FILE]
_FILE_SUFFIXES = (".safetensors", ".pt", ".pth", ".pkl", ".bin", ".ckpt")
_WRAPPER_PREFIX = re.compile(r"^(module\.|_orig_mod\.)+")
"""What `DataParallel` and `torch.compile` prepend to the names of a state dict."""


@contextlib.contextmanager
def translate_safetensors_errors(source: object) -> Iterator[None]:
    try:
        yield
    except safetensors.SafetensorError as error:
        raise UserError(
            f"{source} is truncated or is not a safetensors file ({error}); pickles are not loaded."
        ) from error


@contextlib.contextmanager
def _translate_hub_errors(source: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub's client raises errors of several libraries.
        status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)
        if huggingface_hub.is_offline_mode():
            cause = "it is not cached and offline mode is on. Unset HF_HUB_OFFLINE to download it"
        elif isinstance(error, HFValidationError) or status in (401, 403, 404):
            cause = (
                "there is no such repository with safetensors weights, or it requires a login. "
                "Check the name"
            )
        else:
            cause = f"the download failed ({type(error).__name__}). Check the network connection"
        raise UserError(
            f"weights={source!r} is not a local path, and cannot be loaded from the Hugging Face "
            f"hub: {cause}, or give a local model directory."
        ) from error


def _read_json(path: Path) -> dict[str, Any]:
    """Returns the JSON object in `path`, or an empty one if the file does not exist."""
    try:
        return json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from error


@dataclasses.dataclass
class Checkpoint:
    """Stored weights and their configuration. Hub files of tensors are downloaded on first use.

    Attributes:
        source: The path or hub name, as the user gave it.
        directory: The local directory, or the hub snapshot, that holds the files.
        file_names: The safetensors files in `directory`.
        config: The configuration of Transformers, timm or OpenCLIP; empty if there is none.
        preprocessor: The contents of Transformers' `preprocessor_config.json`.
    """

    source: str
    directory: Path
    file_names: list[str]
    is_local: bool = True
    config: dict[str, Any] = dataclasses.field(default_factory=dict)
    preprocessor: dict[str, Any] = dataclasses.field(default_factory=dict)

    def _open_files(self) -> Iterator[Any]:
        for name in self.file_names:
            path = self.directory / name
            if not (self.is_local or path.is_file()):
                with _translate_hub_errors(self.source):
                    huggingface_hub.hf_hub_download(self.source, name, revision=self.directory.name)
            if not path.is_file():
                raise UserError(f"The weights file {path} does not exist; pickles are not loaded.")
            with translate_safetensors_errors(path):
                file = safetensors.safe_open(path, "numpy")
            with file:
                yield file

    @functools.cached_property
    def tensor_names(self) -> list[str]:
        names = (name for file in self._open_files() for name in file.offset_keys())
        return [_WRAPPER_PREFIX.sub("", name) for name in names]

    def read_metadata(self, key: str) -> Any:
        """Returns the JSON value of `key` in the safetensors metadata, or `None`."""
        values = [(file.metadata() or {}).get(key, "null") for file in self._open_files()]
        try:
            return json.loads(values[0])
        except ValueError as error:
            raise UserError(f"The metadata {key!r} of {self.source} is not valid JSON.") from error

    def read_tensors(self) -> dict[str, np.ndarray]:
        return {
            _WRAPPER_PREFIX.sub("", name): file.get_tensor(name)
            for file in self._open_files()
            for name in file.offset_keys()
        }


def _open_directory(source: str, directory: Path, is_local: bool) -> Checkpoint:
    config, file_names = _read_json(directory / "config.json"), [_WEIGHTS_FILE]
    if not isinstance(config.get("model_type", config.get("architecture")), str):
        config = {}  # Another program's file, such as that of a run directory.
    if not (directory / _WEIGHTS_FILE).exists() and (index := _read_json(directory / _INDEX_FILE)):
        file_names = sorted(set(index["weight_map"].values()))
    elif (
        "model_type" not in config
        and (directory / _OPEN_CLIP_CONFIG_FILE).exists()
        and (not is_local or (directory / _OPEN_CLIP_WEIGHTS_FILE).exists())
    ):
        config = {**_read_json(directory / _OPEN_CLIP_CONFIG_FILE), "model_type": "open_clip"}
        file_names = [_OPEN_CLIP_WEIGHTS_FILE]
    preprocessor = _read_json(directory / "preprocessor_config.json")
    return Checkpoint(source, directory, file_names, is_local, config, preprocessor)


def open_checkpoint(source: str) -> Checkpoint:
    """Opens a safetensors file, a model directory, or a repository of the Hugging Face hub.

    A directory's configuration also applies if `source` names its `model.safetensors`.
    """
    path = Path(source).expanduser()
    if path.is_dir():
        return _open_directory(source, path, is_local=True)
    if path.is_file():
        if path.name in (_WEIGHTS_FILE, _OPEN_CLIP_WEIGHTS_FILE):
            checkpoint = _open_directory(source, path.parent, is_local=True)
            return dataclasses.replace(checkpoint, file_names=[path.name])
        return Checkpoint(source, path.parent, [path.name])
    if source.endswith(_FILE_SUFFIXES) or source.startswith(("/", ".", "~")):
        raise UserError(f"The weights file or directory {source} does not exist.")
    # One worker reuses the open connection for these small files.
    with _translate_hub_errors(source), disable_progress_bars():
        snapshot = huggingface_hub.snapshot_download(
            source, allow_patterns=_CONFIG_FILES, max_workers=1
        )
    return _open_directory(source, Path(snapshot), is_local=False)
