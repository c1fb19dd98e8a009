import numpy as np
import pytest
from helpers import LINEAR

import dre_jax as dj
from dre_jax import inference

VARIABLES = {"params": {"head": np.ones((5, 3), np.float32)}}


def test_batch_sizes_bound_padding_and_recompilation():
    sizes = {count: inference.choose_batch_size((96, 96, 3), count) for count in range(1, 500)}
    assert all(-count % size <= count / 4 for count, size in sizes.items())
    assert max(sizes.values()) == 32
    assert len(set(sizes.values())) == 16


def test_map_batches_preserves_order_and_removes_padding():
    outputs = inference.map_batches(lambda x: x, lambda indices: (indices,), count=10, size=4)
    np.testing.assert_array_equal(outputs, np.arange(10))


@pytest.mark.parametrize(
    ("target", "message"),
    [(3, r"class from 0 to 2, got values in \[3, 3\]"), ([0, 1], r"\(4,\), got shape \(2,\)")],
)
def test_invalid_target_raises_user_error(target, message):
    with pytest.raises(dj.UserError, match=message):
        dj.explain(LINEAR, VARIABLES, np.zeros((4, 5)), target=target)


def test_empty_batch_raises_user_error():
    with pytest.raises(dj.UserError, match=r"at least one example, got shape \(0, 5\)"):
        dj.predict(LINEAR, VARIABLES, np.zeros((0, 5)))


def test_integer_images_other_than_uint8_raise_user_error():
    with pytest.raises(dj.UserError, match=r"0 to 255|uint8"):
        dj.predict(LINEAR, VARIABLES, np.full((1, 8, 8, 3), 200))
