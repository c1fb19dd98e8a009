import numpy as np
import pytest

import dre_jax as dj
from dre_jax.data.loaders import load_training_batches

LABELS = np.repeat([0, 0, 1, 1], [70, 10, 4, 16])
DOMAINS = np.repeat([0, 1, 0, 1], [70, 10, 4, 16])
SKEWED = dj.Dataset.from_arrays(np.arange(100)[:, None], LABELS, DOMAINS)


def load_indices(data, *arguments, **options):
    batches = list(load_training_batches(data, *arguments, **options))
    return batches, np.concatenate([batch.x[:, 0] for batch in batches]).astype(int)


@pytest.mark.parametrize(
    ("balance", "expected"),
    [
        ("none", [0.7, 0.1, 0.04, 0.16]),
        ("class", [35 / 80, 5 / 80, 0.1, 0.4]),
        ("domain", [35 / 74, 5 / 26, 2 / 74, 8 / 26]),
        ("group", [0.25] * 4),
    ],
)
def test_batches_are_balanced_over_strata(balance, expected):
    batches, indices = load_indices(SKEWED, 50, range(20), balance=balance)
    frequencies = np.bincount(2 * LABELS[indices] + DOMAINS[indices]) / len(indices)
    np.testing.assert_allclose(frequencies, expected, atol=0.005)
    np.testing.assert_array_equal(np.concatenate([b.domain for b in batches]), DOMAINS[indices])


def test_grouping_indexes_class_by_domain():
    (batch,), indices = load_indices(SKEWED, 8, range(1), grouping="group")
    assert batch.num_domains == 4
    np.testing.assert_array_equal(batch.domain, 2 * LABELS[indices] + DOMAINS[indices])


def test_many_domains_are_sampled_per_batch():
    domains = np.arange(2000) % 500
    data = dj.Dataset.from_arrays(np.arange(2000)[:, None], np.arange(2000) % 3, domains)
    batches, indices = load_indices(data, 2, range(50), domains_per_batch=20)
    assert {(len(batch.x), batch.num_domains) for batch in batches} == {(40, 20)}
    assert sorted(indices) == list(range(2000))
    assert all(len(set(domains[indices[:40]][batches[0].domain == d])) == 1 for d in range(20))


def test_class_balance_refuses_regression():
    data = dj.Dataset.from_arrays(np.zeros((4, 1)), np.arange(4.0))
    with pytest.raises(dj.UserError, match="requires class labels"):
        load_indices(data, 2, range(1), balance="class")
