"""Estimates how much of a training batch DRE can pair."""

import jax
import numpy as np

from dre_jax.core import pairing
from dre_jax.data.dataset import Dataset
from dre_jax.data.sampler import count_batch_domains, make_sampler

_SIMULATED_BATCH_COUNT = 30
_MAX_SIMULATED_EXAMPLES = 200_000
_MAX_SIMULATED_BATCH_SIZE = 1024  # Pairing takes memory that is quadratic in the batch size.
_MIN_PAIRED_FRACTION = 0.25


def estimate_paired_fraction(
    data: Dataset,
    per_domain: int,
    match_labels: bool,
    balance: str = "domain",
    domains_per_batch: int = 0,
) -> float:
    """Estimates the fraction of a batch that has a partner. The arguments are `make_sampler`'s."""
    if len(data) > _MAX_SIMULATED_EXAMPLES:
        data = data.sample(_MAX_SIMULATED_EXAMPLES)
    per_domain = min(per_domain, _MAX_SIMULATED_BATCH_SIZE // 2)
    max_domains = _MAX_SIMULATED_BATCH_SIZE // per_domain
    sample_indices = make_sampler(
        data,
        per_domain,
        0,
        match_labels=match_labels,
        balance=balance,
        domains_per_batch=min(count_batch_domains(data, domains_per_batch), max_domains),
    )
    indices = np.stack([sample_indices(step).ravel() for step in range(_SIMULATED_BATCH_COUNT)])
    across_domains = bool(np.ptp(data.domains))
    is_paired = jax.lax.map(
        lambda batch: pairing.find_eligible_partners(*batch, across_domains=across_domains).any(-1),
        (data.labels[indices], data.domains[indices]),
    )
    return float(np.mean(np.asarray(is_paired)))


def diagnose_pairing(
    train: Dataset,
    per_domain: int,
    match_labels: bool,
    balance: str = "domain",
    domains_per_batch: int = 0,
) -> list[str]:
    """Reports batches in which few examples have a partner, and the setting that changes that."""
    fraction = estimate_paired_fraction(train, per_domain, match_labels, balance, domains_per_batch)
    if fraction >= _MIN_PAIRED_FRACTION:
        return []
    remedy = "Raise data.batch_per_domain"
    if train.classes:
        matched = estimate_paired_fraction(train, per_domain, True, balance, domains_per_batch)
        if matched > fraction:
            remedy = f"data.match_labels=true raises that to {matched:.0%}"
        elif not fraction and np.ptp(train.domains):
            remedy = "The training domains must have classes in common"
    label = "the same class" if train.classes else "a similar target"
    effect = "act on few examples" if fraction else "are inactive"
    return [
        f"DRE can pair {fraction:.0%} of a batch, so its pair terms {effect}: a partner has "
        f"{label} and comes from another domain, if there is one. {remedy}."
    ]
