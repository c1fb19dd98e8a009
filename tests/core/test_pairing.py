import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from dre_jax.core import pairing

KEY = jax.random.key(0)
CODES = arrays(np.int32, 10, elements=st.integers(0, 3))


@given(CODES, CODES)
def test_partners_have_same_label_and_other_domain(labels, domains):
    partners, paired = map(
        np.asarray, pairing.sample_partners(KEY, pairing.find_eligible_partners(labels, domains))
    )
    possible = [any((labels == y) & (domains != d)) for y, d in zip(labels, domains, strict=True)]
    assert paired.tolist() == possible
    assert np.all((labels[partners] == labels)[paired]) and np.all(
        (domains[partners] != domains)[paired]
    )


@given(CODES)
def test_shuffle_within_label_is_permutation(labels):
    partners = np.asarray(pairing.shuffle_within_label(KEY, labels))
    assert sorted(partners) == list(range(10)) and np.all(labels[partners] == labels)


def test_regression_pairs_nearest_target_within_tolerance():
    eligible = pairing.find_eligible_partners(
        jnp.array([0.0, 5.0, 0.1, 0.3]), jnp.array([0, 0, 1, 1])
    )
    assert np.argwhere(eligible).tolist() == [[0, 2], [2, 0], [3, 0]]


@pytest.mark.parametrize("shift", [0.0, 0.5, 0.8])
@pytest.mark.slow
def test_importance_weights_match_beta_moment(shift):
    t, weight = pairing.sample_mixing_weights(KEY, 200_000, 0.2, shift)
    assert jnp.mean(weight * t * (1 - t)) == pytest.approx(0.2 / (2 * 1.4), rel=0.01)
