import numpy as np
import pytest
from helpers import write_image_tree

import dre_jax as dj
from dre_jax.data.benchmarks.chest_xray import read_chest_xray
from dre_jax.data.loaders import load_training_batches


@pytest.fixture
def data(tmp_path):
    write_image_tree(tmp_path, ("train", "test"), ("NORMAL", "PNEUMONIA"))
    return read_chest_xray(tmp_path, 56)


def test_only_marked_class_has_patch_in_top_row(data):
    masks = data.read_masks(data.rows)
    np.testing.assert_array_equal(masks.sum((1, 2)), np.where(data.labels == 0, 16, 0))
    assert not masks[:, 4:].any()


def test_noise_is_confined_to_mask(data, tmp_path):
    is_changed = (data.inputs() != dj.data.read_images(tmp_path, 56).inputs()).any(-1)
    masks = data.read_masks(data.rows)
    assert not is_changed[~masks].any()
    assert is_changed[masks].mean() > 0.8


def test_pixel_dropout_has_configured_rate_and_preserves_masks(data):
    (batch,) = load_training_batches(data, 4, range(1), with_masks=True)
    assert (batch.x == 128).all(-1).mean() == pytest.approx(0.5, abs=0.03)
    np.testing.assert_array_equal(batch.mask.sum((1, 2)), np.where(batch.y == 0, 16, 0))
