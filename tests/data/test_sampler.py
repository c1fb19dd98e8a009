import numpy as np

import dre_jax as dj
from dre_jax.app.commands.check import estimate_paired_fraction
from dre_jax.data.sampler import make_sampler


def test_sampler_balances_domains_and_covers_each_epoch():
    data = dj.Dataset.from_arrays(np.zeros((18, 1)), np.arange(18) % 2, [0] * 6 + [1] * 12)
    indices = np.concatenate(list(map(make_sampler(data, 4, seed=0), range(3))))
    assert np.bincount(indices.ravel()).tolist() == [2] * 6 + [1] * 12
    assert (data.domains[indices] == [0, 1]).all()


def test_match_labels_pairs_every_example():
    indices = np.arange(600)
    data = dj.Dataset.from_arrays(indices[:, None], indices // 3 % 100, indices % 3)
    assert estimate_paired_fraction(data, 8, match_labels=False) < 0.3
    assert estimate_paired_fraction(data, 8, match_labels=True) == 1
