"""The random split of the papers' protocol, which is neither stratified nor aware of content."""

import numpy as np

from dre_jax.core.errors import UserError
from dre_jax.data.dataset import Dataset


def split_validation(data: Dataset, fraction: float, seed: int) -> tuple[Dataset, Dataset]:
    """Splits about `fraction` of each domain into a validation set, keeping groups intact.

    Without declared groups, identical image files form a group.
    """
    group_ids = data.groups
    if group_ids is None:
        group_ids = data.rows if data.digests is None or data.features else data.digests[data.rows]
    _, groups = np.unique(group_ids, return_inverse=True)
    uniform_samples = np.random.default_rng(seed).random(groups.max() + 1)
    is_validation, is_assigned = np.zeros((2, len(uniform_samples)), bool)
    for domain in np.unique(data.domains):
        domain_groups = groups[data.domains == domain]
        unassigned, sizes = np.unique(
            domain_groups[~is_assigned[domain_groups]], return_counts=True
        )
        order = np.argsort(uniform_samples[unassigned])
        target_size = fraction * len(domain_groups) - is_validation[domain_groups].sum()
        group_count = np.sum(np.cumsum(sizes[order]) - sizes[order] / 2 <= target_size)
        # A domain with two groups has one on each side; a single group is used for training.
        group_count = min(
            max(group_count, not is_validation[domain_groups].any()), len(unassigned) - 1
        )
        is_validation[unassigned[order[:group_count]]] = True
        is_assigned[unassigned] = True
    if not is_validation.any():
        raise UserError(
            "The validation split is empty: no training domain has two examples or groups "
            f"({len(data)} examples in {len(uniform_samples)} groups)."
        )
    return data[~is_validation[groups]], data[is_validation[groups]]
