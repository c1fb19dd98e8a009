"""Loads training batches in threads. A batch depends only on the seed and on its step."""

from collections.abc import Callable, Generator

import numpy as np

from dre_jax.core.errors import UserError
from dre_jax.core.types import Batch
from dre_jax.data.dataset import UNIFORMS_PER_EXAMPLE, Augmentation, Dataset
from dre_jax.data.sampler import count_batch_domains, index_groups, make_sampler
from dre_jax.runtime.process import count_cpus

_MAX_THREADS = 16

_MaskReader = Callable[[np.ndarray, np.ndarray], np.ndarray]


def prefetch[T](load_fn: Callable[[int], T], indices: range) -> Generator[T, None, None]:
    """Yields `load_fn(index)` for each index in order, while threads load the next ones."""
    if len(indices) < 2:
        yield from map(load_fn, indices)
        return
    import grain  # The import takes seconds, and some commands load no batches.

    thread_count = min(count_cpus(), _MAX_THREADS)
    options = grain.ReadOptions(num_threads=thread_count, prefetch_buffer_size=2 * thread_count)
    source = grain.MapDataset.range(indices.start, indices.stop, indices.step).map(load_fn)
    iterator = iter(source.to_iter_dataset(options))
    try:
        yield from iterator
    finally:
        iterator.close()


def _make_mask_reader(data: Dataset) -> _MaskReader:
    """Returns `(indices, uniform_samples) -> masks`, aligned with the augmented inputs."""
    read_masks, augmentation = data.read_masks, data.augmented
    if read_masks is None:
        raise UserError("with_masks=True requires masks, but data.read_masks is None.")
    if augmentation is not None and not isinstance(augmentation, Augmentation):
        raise UserError(
            "with_masks=True requires data.augmented to be None or a dj.data.Augmentation, which "
            f"declares how masks are transformed, got {augmentation!r}."
        )
    transform_masks = None if augmentation is None else augmentation.transform_masks

    def read_aligned_masks(indices: np.ndarray, uniform_samples: np.ndarray) -> np.ndarray:
        rows = data.rows[indices]
        masks = read_masks(rows)
        return masks if transform_masks is None else transform_masks(masks, rows, uniform_samples)

    return read_aligned_masks


def count_groups(data: Dataset, balance: str, domains_per_batch: int, grouping: str | None) -> int:
    """Returns the `num_domains` of the batches that `load_training_batches` yields."""
    if balance == "domain" and grouping is None:
        return count_batch_domains(data, domains_per_batch)
    return int(index_groups(data, grouping or "domain").max()) + 1


def load_training_batches(
    data: Dataset,
    per_domain: int,
    steps: range,
    *,
    seed: int = 0,
    match_labels: bool = False,
    balance: str = "domain",
    domains_per_batch: int = 0,
    grouping: str | None = None,
    block: slice = slice(None),
    with_masks: bool = False,
    logit_offsets: np.ndarray | None = None,
) -> Generator[Batch, None, None]:
    """Yields one augmented batch for each step.

    Strata alternate row by row, so that every host's and device's block contains all of them.
    `batch.subgroup` is set if `data` has subgroups.

    Args:
        data: The training set.
        per_domain: The number of examples of each domain in a batch.
        steps: The steps whose batches to load.
        seed: The seed of the sampler and of the augmentation.
        match_labels: See `make_sampler`.
        balance: See `make_sampler`.
        domains_per_batch: See `make_sampler`.
        grouping: See `Method.grouping`.
        block: The rows of each batch to load.
        with_masks: Whether to set `batch.mask` from `data.read_masks`, with the crop and flip of
            each example's input.
        logit_offsets: The `batch.logit_offset` of each example of `data`.
    """
    sample_indices = make_sampler(
        data,
        per_domain,
        seed,
        match_labels=match_labels,
        balance=balance,
        domains_per_batch=domains_per_batch,
    )
    read_augmented = data.augmented(data) if data.augmented else None
    read_masks = _make_mask_reader(data) if with_masks else None
    column_count = count_batch_domains(data, domains_per_batch)
    columns = np.tile(np.arange(column_count, dtype=np.int32), per_domain)[block]
    has_domain_columns = balance == "domain" and grouping is None
    groups = index_groups(data, grouping or "domain")
    num_domains = count_groups(data, balance, domains_per_batch, grouping)

    def load_batch(step: int) -> Batch:
        indices = sample_indices(step).ravel()[block]
        domains = columns if has_domain_columns else groups[indices]
        rng = np.random.default_rng([seed, 2, step])
        uniform_samples = rng.random((per_domain * column_count, UNIFORMS_PER_EXAMPLE))[block]
        if read_augmented is None:
            x, y = data.inputs(indices), data.labels[indices]
        else:
            x, y = read_augmented(indices, uniform_samples)
        mask = None if read_masks is None else read_masks(indices, uniform_samples)
        subgroup = None if data.subgroups is None else data.subgroups[indices]
        offset = None if logit_offsets is None else logit_offsets[indices]
        return Batch(x, y, domains, num_domains, mask, subgroup, offset)  # type: ignore[arg-type]

    return prefetch(load_batch, steps)
