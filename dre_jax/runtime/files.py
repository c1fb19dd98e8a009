"""Atomic writes and file locks."""

import contextlib
import json
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
from etils import epath

from dre_jax.core.errors import report_corrupt_file
from dre_jax.runtime import sharding

_LOCK_NOTICE_SECONDS = 5


def is_local(path: epath.Path) -> bool:
    """Returns whether `path` is on a file system and not in a bucket."""
    return "://" not in str(path)


@contextlib.contextmanager
def name_file_in_errors(path: epath.PathLike) -> Iterator[None]:
    """Adds `path` to an `OSError` that names no file, as that of a write to a full disk."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or str(path)
        raise


def write_files(directory: epath.Path, contents: Mapping[str, bytes]) -> None:
    """Writes files from the primary process, and renames them in order once all are complete.

    A failed write therefore replaces none of them, and a kill leaves no file truncated.
    """
    if not sharding.is_primary_process():
        return
    directory.mkdir(parents=True, exist_ok=True)
    partial_paths = {name: directory / f".{name}.partial" for name in contents}
    try:
        for name, partial_path in partial_paths.items():
            with name_file_in_errors(directory / name):
                partial_path.write_bytes(contents[name])
    except OSError:
        for partial_path in partial_paths.values():
            partial_path.unlink(missing_ok=True)
        raise
    for name, partial_path in partial_paths.items():
        partial_path.replace(directory / name)


def write_bytes(path: epath.Path, content: bytes) -> None:
    """Writes one file atomically, from the primary process."""
    write_files(path.parent, {path.name: content})


def encode_json(content: Mapping[str, Any]) -> bytes:
    """Returns indented JSON in UTF-8."""
    text = json.dumps(content, indent=2, ensure_ascii=False, default=str) + "\n"
    return text.encode(errors="replace")


def read_json(path: epath.Path) -> Any:
    """Parses a JSON file, or raises a `UserError` that names it."""
    with report_corrupt_file(path, ValueError):
        return json.loads(path.read_bytes())


@contextlib.contextmanager
def hold_lock(path: Path) -> Iterator[None]:
    """Waits for a lock file, and prints its path if that takes more than a few seconds."""
    lock = filelock.FileLock(path)
    try:
        lock.acquire(timeout=_LOCK_NOTICE_SECONDS)
    except filelock.Timeout:
        print(f"Waiting for {path}. Delete it if no other process is running.", file=sys.stderr)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
