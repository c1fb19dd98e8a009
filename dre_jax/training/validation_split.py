"""The default validation set of `fit` and `distill`."""

import contextlib

from etils import epath

from dre_jax.core.errors import UserError
from dre_jax.data import published_splits, splits
from dre_jax.data.dataset import Dataset
from dre_jax.runtime import files
from dre_jax.runtime.loop_context import IDENTITY_FILE


def hold_out_validation(
    data: Dataset, seed: int, workdir: epath.PathLike | None
) -> tuple[Dataset, Dataset]:
    """Returns training and validation sets. A checkpoint of format 1 keeps its published split."""
    if workdir and (path := epath.Path(workdir) / IDENTITY_FILE).exists():
        stored_identity = files.read_json(path).get("data")
        with contextlib.suppress(UserError):
            train, validation = published_splits.split_validation(data, splits.FRACTION, seed)
            if train.identity == stored_identity:
                return train, validation
    return splits.split_validation(data, splits.FRACTION, seed)
