import dataclasses

import numpy as np
import pytest

import dre_jax as dj
from dre_jax.data.loaders import load_training_batches

INDICES = np.arange(18)
DATA = dj.Dataset.from_arrays(
    INDICES[:, None],
    INDICES % 2,
    INDICES // 12,
    masks=INDICES[:, None] % 3 == 0,
    subgroups=INDICES % 5,
)


def load_batch(data, step=0, **options):
    (batch,) = load_training_batches(data, 4, range(step, step + 1), **options)
    return batch


def make_noise_reader(train):
    return lambda indices, samples: (train.inputs(indices) + samples[:, :1], train.labels[indices])


def test_batch_annotations_match_inputs():
    batch = load_batch(DATA[3:], with_masks=True)
    rows = batch.x[:, 0].astype(int)
    np.testing.assert_array_equal(batch.y, rows % 2)
    np.testing.assert_array_equal(batch.domain, rows // 12)
    np.testing.assert_array_equal(batch.subgroup, rows % 5)
    np.testing.assert_array_equal(batch.mask[:, 0], rows % 3 == 0)


def test_mask_and_subgroup_default_to_none():
    batch = load_batch(dataclasses.replace(DATA, subgroups=None))
    assert batch.mask is None
    assert batch.subgroup is None


def test_block_of_one_step_matches_full_stream():
    data = dataclasses.replace(DATA, augmented=make_noise_reader)
    expected = list(load_training_batches(data, 4, range(3)))[2]
    block = load_batch(data, step=2, block=slice(4, 8))
    np.testing.assert_array_equal(block.x, expected.x[4:])
    np.testing.assert_array_equal(block.subgroup, expected.subgroup[4:])


def test_custom_augmentation_receives_indices_and_uniform_samples():
    noise = (
        load_batch(dataclasses.replace(DATA, augmented=make_noise_reader)).x - load_batch(DATA).x
    )
    assert ((noise > 0) & (noise < 1)).all()


def test_augmentation_without_mask_transform_preserves_masks():
    data = dataclasses.replace(DATA, augmented=dj.data.Augmentation(make_noise_reader))
    np.testing.assert_array_equal(
        load_batch(data, with_masks=True).mask, load_batch(DATA, with_masks=True).mask
    )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"read_masks": None}, "data.read_masks is None"),
        ({"augmented": make_noise_reader}, "dj.data.Augmentation"),
    ],
)
def test_with_masks_requires_alignable_masks(fields, message):
    with pytest.raises(dj.UserError, match=message):
        load_batch(dataclasses.replace(DATA, **fields), with_masks=True)
