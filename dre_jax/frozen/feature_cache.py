"""Per-example outputs of a frozen backbone, stored on disk under the hashes of their inputs.

An entry depends on no seed, split or method, so all runs with the same backbone share it.
"""

import functools
import hashlib
import io
import uuid
import weakref
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import jax
import numpy as np
from etils import epath
from jax import Array
from tqdm.auto import tqdm

from dre_jax import inference
from dre_jax.core.errors import UserError
from dre_jax.core.types import Model, Variables
from dre_jax.data.dataset import Dataset, hash_arrays
from dre_jax.runtime import files, sharding
from dre_jax.runtime.process import get_cache_directory

_VERSION = 1
_SHARD_ROWS, _CHUNK_ROWS = 256, 1024
_INPUT_HASHES: weakref.WeakKeyDictionary[Dataset, np.ndarray] = weakref.WeakKeyDictionary()

ViewFn = Callable[..., dict[str, Array]]
"""`(model, variables, *arrays) -> outputs`, with one row per example and a static model."""


def hash_rows(rows: Iterable[np.ndarray]) -> np.ndarray:
    """Returns a 64-bit hash of each row."""
    digests = [hashlib.sha256(np.ascontiguousarray(row).data).digest()[:8] for row in rows]
    return np.frombuffer(b"".join(digests), np.uint64)


def combine_hashes(*hashes: np.ndarray) -> np.ndarray:
    """Returns one hash per example, given several."""
    return hash_rows(np.stack(hashes, -1))


def split_chunks(data: Dataset) -> Iterator[Dataset]:
    """Yields consecutive parts of `data` whose pixels, masks or tokens fit in memory."""
    return (data[start : start + _CHUNK_ROWS] for start in range(0, len(data), _CHUNK_ROWS))


def hash_inputs(data: Dataset) -> np.ndarray:
    """Returns a hash of the pixels of each example."""
    if data not in _INPUT_HASHES:
        _INPUT_HASHES[data] = np.concatenate([hash_rows(c.inputs()) for c in split_chunks(data)])
    return _INPUT_HASHES[data]


class FrozenBackbone:
    """A built-in model whose outputs, other than those of its head, are cached on disk."""

    def __init__(self, model: Model, variables: Variables) -> None:
        if model.backbone is None:
            raise UserError("A frozen backbone must be a model from dj.models, got a custom model.")
        self.model, self.variables = model, sharding.replicate(variables)

    @functools.cached_property
    def _directory(self) -> Path:
        params = {k: v for k, v in self.variables["params"].items() if k != self.model.head}
        leaves = jax.tree.leaves(jax.device_get({**self.variables, "params": params}))
        assert self.model.backbone is not None
        module = self.model.backbone.module.clone(num_outputs=0, dropout=0.0)
        description = np.frombuffer(f"{_VERSION} {module}".encode(), np.uint8)
        return get_cache_directory() / "features" / hash_arrays(description, *leaves)

    def encode(self, view_fn: ViewFn, data: Dataset, *arrays: np.ndarray) -> dict[str, np.ndarray]:
        """Returns the outputs of `view_fn` for the images of `data` and the rows of `arrays`."""
        keys = hash_inputs(data)
        keys = combine_hashes(keys, *map(hash_rows, arrays)) if arrays else keys
        return self.compute(view_fn, keys, lambda i: (data.inputs(i), *(a[i] for a in arrays)))

    def compute(
        self, view_fn: ViewFn, keys: np.ndarray, read_fn: Callable[[np.ndarray], tuple]
    ) -> dict[str, np.ndarray]:
        """Returns the outputs of `view_fn` for each key, and computes those that are not stored.

        Args:
            keys: For each example, a hash of everything that `read_fn` returns for it.
            read_fn: Maps indices into `keys` to the arrays that `view_fn` takes, images first.
        """
        directory = self._directory / view_fn.__name__
        shards = [shard for path in directory.glob("*.npz") if (shard := _read_shard(path, keys))]
        is_stored = np.isin(keys, np.concatenate([keys[:0], *(s["keys"] for s in shards)]))
        missing = np.flatnonzero(sharding.reduce_any_host(~is_stored))
        if len(missing):
            batch_size = inference.choose_batch_size(read_fn(missing[:1])[0].shape[1:], _SHARD_ROWS)
            run_view = functools.partial(view_fn, self.model, self.variables)
            description = view_fn.__name__.replace("_", " ").capitalize()
            with tqdm(total=len(missing), desc=description, delay=2, mininterval=1) as progress_bar:
                for indices in np.split(missing, range(_SHARD_ROWS, len(missing), _SHARD_ROWS)):
                    read_rows = functools.partial(_read_subset, read_fn, indices)
                    outputs = inference.map_batches(run_view, read_rows, len(indices), batch_size)
                    shards.append({"keys": keys[indices], **outputs})
                    _write_shard(directory, shards[-1])
                    progress_bar.update(len(indices))
        stored = jax.tree.map(lambda *parts: np.concatenate(parts), *shards)
        stored_keys = stored.pop("keys")
        order = np.argsort(stored_keys, kind="stable")
        rows = order[np.searchsorted(stored_keys, keys, sorter=order)]
        return {name: values[rows] for name, values in stored.items()}


def _read_subset(
    read_fn: Callable[[np.ndarray], tuple], indices: np.ndarray, rows: np.ndarray
) -> tuple:
    return read_fn(indices[rows])


def _read_shard(path: Path, keys: np.ndarray) -> dict[str, np.ndarray] | None:
    """Returns the rows of a shard that are among `keys`, if any. A corrupt shard is deleted."""
    try:
        with np.load(path) as shard:
            is_requested = np.isin(shard["keys"], keys)
            return {k: v[is_requested] for k, v in shard.items()} if is_requested.any() else None
    except (ValueError, EOFError, zipfile.BadZipFile):
        path.unlink(missing_ok=True)
        return None


def _write_shard(directory: Path, shard: dict[str, np.ndarray]) -> None:
    content = io.BytesIO()
    np.savez(content, allow_pickle=False, **shard)
    files.write_bytes(epath.Path(directory / f"{uuid.uuid4().hex}.npz"), content.getvalue())
