import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from dre_jax.core import maps

KEY = jax.random.key(0)
ANY_MAPS = arrays(np.float32, (3, 4, 4), elements=st.floats(-1e6, 1e6, width=32))


@given(ANY_MAPS)
def test_scaled_maps_are_bounded_with_finite_gradients(raw):
    scaled = maps.scale_min_max(raw)
    assert 0 <= scaled.min() <= scaled.max() <= 1 + 1e-6
    rms = np.sqrt(np.mean(maps.scale_unit_rms(raw) ** 2, (1, 2)))
    assert np.all((np.abs(rms - 1) < 1e-4) | (rms == 0))
    for scale in (maps.scale_min_max, maps.scale_unit_rms):
        assert np.isfinite(jax.grad(lambda m, scale=scale: jnp.sum(scale(m) ** 3))(raw)).all()


def test_constant_map_scales_to_zero():
    assert not maps.scale_min_max(jnp.full((1, 3, 3), 7.0)).any()


def test_tied_ranks_are_uniform():
    keys = jax.random.split(KEY, 500)
    mean_rank = jax.vmap(maps.rank_pixels, (0, None))(keys, jnp.zeros((1, 9))).mean(0)
    np.testing.assert_allclose(mean_rank, 4, atol=0.4)
    np.testing.assert_array_equal(maps.rank_pixels(KEY, jnp.array([[1.0, 3, 2]])), [[2, 0, 1]])


def test_single_feature_map_is_constant_only_if_zero():
    raw = np.array([[1.4], [-1.5], [0.0]], np.float32)
    assert maps.is_constant(raw).tolist() == [False, False, True]
    assert np.isfinite(maps.scale_min_max(raw)).all()
    assert maps.is_constant(raw[..., None]).all()  # A 1 x 1 map of an image locates nothing.
