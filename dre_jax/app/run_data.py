"""Reads the data that a finished run was trained on, and recognizes it in other data."""

import numpy as np
import safetensors
import safetensors.numpy

from dre_jax.app import sources
from dre_jax.app.output_files import DIGESTS_FILE
from dre_jax.app.runs import Run
from dre_jax.core.errors import UserError
from dre_jax.data import units
from dre_jax.data.source import Source
from dre_jax.data.splits import Splits


def read_run_data(run: Run) -> tuple[Source, Splits]:
    """Returns the data of `run` and its splits, or raises a `UserError` if the data has changed."""
    source = sources.read_source(run.config, run.dataset)
    if source.data.fingerprint != run.dataset["fingerprint"]:
        raise UserError(
            f"The data of {run.directory} has changed since it was trained. "
            "To score it as new data, give it as --config.data.root."
        )
    return source, sources.make_splits(run.config, source.data)


def compute_training_digests(source: Source, splits: Splits) -> np.ndarray:
    """Returns the digests of the examples that trained or selected a model."""
    is_used = np.isin(source.data.rows, np.concatenate([splits.train.rows, splits.validation.rows]))
    return units.compute_digests(source.data)[is_used]


def encode_training_digests(source: Source, splits: Splits) -> dict[str, bytes]:
    """Returns the file of training digests by name, unless the data is generated on demand."""
    if source.data.digests is None:
        return {}
    digests = compute_training_digests(source, splits)
    return {DIGESTS_FILE: safetensors.numpy.save({"digests": digests})}


def read_training_digests(run: Run) -> np.ndarray | None:
    """Returns the training digests that `run` has stored, if any."""
    if not (path := run.directory / DIGESTS_FILE).exists():
        return None
    try:
        return safetensors.numpy.load(path.read_bytes())["digests"]
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is corrupt ({error}). Delete it.") from error


def find_training_examples(source: Source, training_digests: np.ndarray) -> np.ndarray:
    """Returns whether each example of `source` has the content of a training example."""
    candidates = [units.compute_digests(source.data)]
    if source.content_digests is not None:
        content_digests = source.content_digests[source.data.rows]
        candidates += [content_digests, units.localize_digests(content_digests, source.data)]
    return np.isin(candidates, training_digests).any(0)
