"""Samples the example indices of balanced batches, as a function of the seed and the step."""

import functools
from collections.abc import Callable

import numpy as np

from dre_jax.core.errors import UserError, lookup_choice
from dre_jax.data.dataset import Dataset


def index_groups(data: Dataset, grouping: str) -> np.ndarray:
    """Returns each example's index among the groups that occur in `data`.

    Args:
        grouping: `"domain"`, `"class"`, `"group"` (class x domain) or `"none"` (a single group).
    """
    if grouping in ("class", "group") and not data.classes:
        raise UserError(f"Grouping by {grouping!r} requires class labels, got regression targets.")
    labels = data.labels.astype(np.int64) if data.classes else 0
    keys = {
        "domain": data.domains,
        "class": labels,
        "group": labels * len(data.domain_names) + data.domains,
        "none": np.zeros_like(data.domains),
    }
    return np.unique_inverse(lookup_choice("balance", grouping, keys))[1].astype(np.int32)


def count_batch_domains(data: Dataset, domains_per_batch: int) -> int:
    """Returns the number of domains in a batch: `domains_per_batch` at most, or all for 0."""
    num_domains = len(np.unique(data.domains))
    return min(domains_per_batch or num_domains, num_domains)


def make_sampler(
    data: Dataset,
    per_domain: int,
    seed: int,
    *,
    match_labels: bool = False,
    balance: str = "domain",
    domains_per_batch: int = 0,
) -> Callable[[int], np.ndarray]:
    """Creates a stateless sampler that reshuffles each stratum at each of its epochs.

    Args:
        data: The examples to sample.
        per_domain: The number of rows of a batch.
        seed: The random seed.
        match_labels: Whether each row of a domain-balanced batch has one class. The domain that
            sets the class rotates, and every other domain samples an example of that class if it
            has one. Nearly every example then has a partner for DRE.
        balance: The grouping whose strata are sampled equally often; see `index_groups`.
        domains_per_batch: The maximum number of columns of a batch, or 0 for no limit.

    Returns:
        A function from a step to indices into `data`, of shape `[per_domain, columns]`. With
        `balance="domain"`, each column holds one domain.
    """
    strata = index_groups(data, balance)
    members = np.split(np.argsort(strata, kind="stable"), np.cumsum(np.bincount(strata))[:-1])
    column_count = count_batch_domains(data, domains_per_batch)
    samples_domains = balance == "domain" and column_count < len(members)

    @functools.lru_cache(4 * len(members))
    def shuffle_stratum(stratum: int, epoch: int) -> np.ndarray:
        return np.random.default_rng([seed, 0, stratum, epoch]).permutation(members[stratum])

    @functools.cache
    def find_class_indices(stratum: int, label: int) -> np.ndarray:
        return members[stratum][data.labels[members[stratum]] == label]

    def locate_examples(step: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the stratum of each example of a batch, and its offset in that one's stream."""
        rows, columns = np.indices((per_domain, column_count))
        if samples_domains:  # Each cycle visits the domains in a new order.
            cycle, start = divmod(step, len(members) // column_count)
            domains = np.random.default_rng([seed, 3, cycle]).permutation(len(members))
            return domains[start * column_count + columns], cycle * per_domain + rows
        offsets, batch_strata = np.divmod(
            (step * per_domain + rows) * column_count + columns, len(members)
        )
        return batch_strata, offsets

    def sample_indices(step: int) -> np.ndarray:
        batch_strata, offsets = locate_examples(step)
        indices = np.empty_like(offsets)
        for stratum in np.unique(batch_strata).tolist():
            epochs, epoch_offsets = np.divmod(offsets, len(members[stratum]))
            for epoch in np.unique(epochs[batch_strata == stratum]).tolist():
                is_selected = (batch_strata == stratum) & (epochs == epoch)
                indices[is_selected] = shuffle_stratum(stratum, epoch)[epoch_offsets[is_selected]]
        if match_labels and data.classes and balance == "domain":
            rng = np.random.default_rng([seed, 1, step])
            for row in range(per_domain):
                anchor_column = (step * per_domain + row) % column_count
                label = data.labels[indices[row, anchor_column]]
                for column, stratum in enumerate(batch_strata[row].tolist()):
                    candidates = find_class_indices(stratum, label)
                    if column != anchor_column and len(candidates):
                        indices[row, column] = candidates[rng.integers(len(candidates))]
        return indices

    return sample_indices
