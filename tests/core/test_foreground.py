import jax
import numpy as np

from dre_jax.core import foreground

OBJECT = np.zeros((1, 10, 10), bool)
OBJECT[:, 2:6, 5:9] = True


def test_attention_on_part_of_object_spreads_to_all_of_it():
    tokens = np.eye(2, dtype=np.float32)[OBJECT.astype(int)]
    attention = np.zeros(OBJECT.shape, np.float32)
    attention[:, 2:5, 5:9] = 1
    attention[:, 9, 0] = 50  # A background token with outlying attention.
    np.testing.assert_array_equal(
        jax.jit(foreground.score_attention)(attention, tokens) > 1, OBJECT
    )


def test_box_covers_object_with_margin_and_ignores_weak_patch():
    scores = 2.0 * OBJECT
    scores[:, 9, 0] = 0.8
    corner, size = jax.jit(foreground.find_boxes)(scores)
    np.testing.assert_allclose(
        [corner[0], corner[0] + size[0]], [[0.17, 0.47], [0.63, 0.93]], atol=0.01
    )


def test_empty_foreground_gives_whole_image():
    corner, size = jax.jit(foreground.find_boxes)(np.zeros(OBJECT.shape))
    np.testing.assert_allclose([corner[0], size[0]], [[0, 0], [1, 1]], atol=1e-6)


def test_background_tokens_are_farthest_from_object():
    assert foreground.find_background_tokens(2.0 * OBJECT, 1).tolist() == [[90]]
