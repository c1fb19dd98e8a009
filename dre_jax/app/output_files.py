"""The files that commands write, and the check that none of them overwrites a foreign file."""

import contextlib
import itertools
import json
import re
from collections.abc import Sequence

from etils import epath

from dre_jax.core.errors import UserError
from dre_jax.runtime import sharding

CONFIG_FILE = "config.json"
RESULTS_FILE = "results.json"
REPORT_FILE = "report.html"
MAPS_FILE = "maps.png"
PREDICTIONS_FILE = "predictions.csv"
MODEL_FILE = "model.safetensors"
BASE_MODEL_FILE = "base_model.safetensors"
DIGESTS_FILE = "training_digests.safetensors"
PLAN_FILE = "sweep.json"

REPORT_FILES = (REPORT_FILE, MAPS_FILE)
EVALUATION_FILES = (*REPORT_FILES, RESULTS_FILE, PREDICTIONS_FILE)

_SIGNATURE_KEYS = {CONFIG_FILE: "dataset", RESULTS_FILE: "in_domain", PLAN_FILE: "jobs"}


def slugify(text: str) -> str:
    """Returns a name that is safe as one component of a path."""
    return re.sub(r"[^\w-]+", "_", text)[:60]


def _has_signature(path: epath.Path) -> bool:
    """Returns whether an HTML or JSON file has content that only this package writes."""
    if path.suffix == ".html":
        return " · dre-jax</title>".encode() in path.read_bytes()
    with contextlib.suppress(ValueError, TypeError):
        return {"format", _SIGNATURE_KEYS[path.name]} <= set(json.loads(path.read_bytes()))
    return False


def check_no_foreign_files(directory: epath.Path, names: Sequence[str]) -> None:
    """Raises a `UserError` if writing `names` would overwrite a file of another program.

    Args:
        names: The first is a page or JSON file that is written first. If it is ours, so are the
            other files whose content cannot tell.
    """
    if directory.exists() and not directory.is_dir():
        raise UserError(f"{directory} is a file, not a directory.")
    is_own_directory = False
    for name in names:
        if (path := directory / name).exists():
            is_recognizable = name.endswith(".html") or name in _SIGNATURE_KEYS
            is_own = _has_signature(path) if is_recognizable else is_own_directory
            if not is_own:
                raise UserError(
                    f"{path} is corrupt or was not written by dre-jax, and is not overwritten. "
                    "Move it, or choose another directory."
                )
            is_own_directory = is_own_directory or name == names[0]


def choose_output_directory(
    out: epath.PathLike | None, default_parent: epath.Path, names: Sequence[str]
) -> epath.Path:
    """Returns `out`, or the first unused number in `default_parent`, if `names` can go there."""
    if out is None:
        candidates = (default_parent / str(number) for number in itertools.count(1))
        directory = next(candidate for candidate in candidates if not candidate.exists())
    else:
        directory = epath.Path(out).expanduser()
    if (directory / CONFIG_FILE).exists() and _has_signature(directory / CONFIG_FILE):
        raise UserError(f"{directory} holds a run, which is never overwritten. Use another --out.")
    check_no_foreign_files(directory, names)
    sharding.sync_hosts("choose_output_directory")  # Before one host creates it.
    return directory
