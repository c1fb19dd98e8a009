import numpy as np
import pytest

from dre_jax.metrics import bootstrap


def test_spread_of_resampled_means_is_standard_error():
    means = bootstrap.bootstrap_means(np.arange(400) % 2, np.random.default_rng(0))
    assert means.std() == pytest.approx(0.5 / np.sqrt(400), rel=0.1)


def test_duplicates_within_groups_do_not_narrow_interval():
    values, groups = np.repeat(np.arange(100) % 2, 9), np.repeat(7 * np.arange(100), 9)
    means = bootstrap.bootstrap_means(values, np.random.default_rng(0), groups)
    assert means.std() == pytest.approx(0.5 / np.sqrt(100), rel=0.1)
