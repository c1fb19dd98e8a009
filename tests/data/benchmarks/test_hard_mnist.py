import gzip

import numpy as np
import pytest

from dre_jax.data.benchmarks.hard_mnist import read_hard_mnist


@pytest.fixture
def idx_data(tmp_path):
    digits = np.zeros((6, 28, 28), np.uint8)
    digits[:, 7:21, 12:16] = 255
    for prefix in ("train", "t10k"):
        images = gzip.compress(bytes(16) + digits.tobytes())
        (tmp_path / f"{prefix}-images-idx3-ubyte.gz").write_bytes(images)
        (tmp_path / f"{prefix}-labels-idx1-ubyte").write_bytes(bytes(8) + bytes(range(6)))
    return read_hard_mnist(tmp_path, 56)


def test_idx_files_define_train_and_test_domains(idx_data):
    assert idx_data.domain_names == ("test", "train")
    assert np.bincount(idx_data.domains).tolist() == [6, 6]


def test_mask_covers_randomly_translated_digit(idx_data):
    masks = idx_data.read_masks(idx_data.rows)
    assert masks.sum((1, 2)).tolist() == [14 * 4] * 12
    assert (idx_data.inputs()[masks] == 255).all()
    assert len({mask.tobytes() for mask in masks}) > 6


def test_rendering_depends_only_on_row(idx_data):
    np.testing.assert_array_equal(idx_data[3:].inputs(), idx_data.inputs()[3:])


@pytest.mark.slow
def test_real_colorized_archive_loads(shared_data):
    data = read_hard_mnist(shared_data / "colorized_mnist.tar.xz")
    assert (len(data), len(data.classes), data.example_shape) == (18_835, 10, (224, 224, 3))
    assert 0.01 < data.read_masks(data.sample(20).rows).mean() < 0.1
