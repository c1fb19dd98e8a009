"""The masks of a few training examples, which a run stores for its report."""

import io
import zipfile
from collections.abc import Mapping

import numpy as np
from etils import epath

from dre_jax.app.runs import Run
from dre_jax.core.errors import report_corrupt_file
from dre_jax.data.dataset import Dataset
from dre_jax.runtime import files

_PREVIEW_FILE = "training_masks.npz"
_PREVIEW_COUNT = 8


def write_masks(path: epath.Path, x: np.ndarray, masks: np.ndarray) -> None:
    """Stores images and their masks."""
    content = io.BytesIO()
    np.savez_compressed(content, x=x, masks=masks)
    files.write_bytes(path, content.getvalue())


def read_masks(path: epath.Path) -> tuple[np.ndarray, np.ndarray]:
    """Returns what `write_masks` stored."""
    with (
        report_corrupt_file(path, ValueError, EOFError, zipfile.BadZipFile),
        np.load(io.BytesIO(path.read_bytes())) as stored,
    ):
        return stored["x"], stored["masks"]


def write_preview(directory: epath.Path, data: Dataset) -> None:
    """Stores a random sample of `data` with its masks."""
    sample = data.sample(_PREVIEW_COUNT)
    assert sample.read_masks is not None
    write_masks(directory / _PREVIEW_FILE, sample.inputs(), sample.read_masks(sample.rows))


def list_galleries(run: Run) -> list[tuple[str, np.ndarray, Mapping[str, np.ndarray]]]:
    """Returns the gallery of the preview, if the run has one."""
    if not (run.directory / _PREVIEW_FILE).exists():
        return []
    x, masks = read_masks(run.directory / _PREVIEW_FILE)
    return [(f"Training masks of {run.results['method']}", x, {"foreground": np.float32(masks)})]
