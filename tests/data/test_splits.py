import dataclasses
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dre_jax as dj
from dre_jax.data.splits import split_validation


def make_dataset(domains, labels=None, groups=None):
    indices = np.arange(len(domains))
    labels = indices % 2 if labels is None else labels
    return dj.Dataset.from_arrays(indices[:, None], labels, domains, groups=groups)


def list_sizes(splits):
    return [part and len(part) for part in splits]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(0, 2**31), st.sampled_from([None, "2"]), st.booleans(), st.booleans())
def test_no_group_or_content_is_in_two_splits(seed, test_domain, is_declared, has_images):
    rng = np.random.default_rng(seed)
    groups, content_ids = rng.integers(rng.integers(100, 400), size=(2, 90))
    x = rng.random((400, 2, 2, 3) if has_images else (400, 4))[content_ids]
    data = dj.Dataset.from_arrays(x, rng.integers(3, size=90), np.arange(90) % 3, groups=groups)
    if is_declared:
        data = dataclasses.replace(data, splits=rng.choice([-1, 0, 0, 0, 1, 2], 90))
    parts = [part for part in dj.data.split(data, test_domain, seed) if part]
    for first, second in itertools.combinations(parts, 2):
        assert set(groups[first.rows]).isdisjoint(groups[second.rows])
        assert set(content_ids[first.rows]).isdisjoint(content_ids[second.rows])
    assert (sum(map(len, parts)) < 90) == any("left out" in note for note in parts[0].notes)
    train, validation = split_validation(data, 0.2, seed)
    assert set(groups[train.rows]).isdisjoint(groups[validation.rows])
    assert set(content_ids[train.rows]).isdisjoint(content_ids[validation.rows])


def test_split_is_stratified_by_class_within_domain():
    indices = np.arange(300)
    splits = dj.data.split(make_dataset(indices // 100, (indices % 10 == 0).astype(int)), "0")
    assert list_sizes(splits) == [120, 40, 40, 100]
    for part in splits[1:3]:
        assert np.bincount(2 * part.domains + part.labels).tolist() == [0, 0, 18, 2, 18, 2]


@pytest.mark.parametrize("seed", range(5))
def test_one_example_per_class_and_domain_trains_on_both_classes(seed):
    splits = dj.data.split(make_dataset(np.arange(6) // 2), "2", seed)
    assert set(splits.train.labels) == {0, 1}


def test_published_protocol_tests_on_validation_set_and_has_note():
    splits = dj.data.split(make_dataset(np.arange(300) % 3), "0", protocol="published")
    assert list_sizes(splits) == [160, 40, 40, 100]
    assert splits.in_domain is splits.validation
    assert "selected the model" in splits.train.notes[0]


@pytest.mark.parametrize(
    ("declared", "expected_sizes"),
    [
        ([0] * 7 + [1, 2, 2], [140, 20, 40, None]),
        ([-1] * 7 + [1, 2, 2], [140, 20, 40, None]),
        ([0] * 5 + [2] * 5, [80, 20, 100, None]),
        ([0] * 8 + [1, 1], [160, 20, 20, None]),
    ],
)
def test_declared_splits_are_kept_and_completed(declared, expected_sizes):
    data = dataclasses.replace(make_dataset(np.arange(200) % 4), splits=np.repeat(declared, 20))
    splits = dj.data.split(data, "")
    assert list_sizes(splits) == expected_sizes
    assert (data.splits[splits.train.rows] <= 0).all()
    assert (data.splits[splits.in_domain.rows] == max(declared)).all()
    assert (data.splits[split_validation(data, 0.2, 0)[0].rows] <= 0).all()


def test_training_examples_that_share_group_with_held_out_domain_are_left_out():
    groups = np.r_[np.arange(110), np.arange(10)]
    splits = dj.data.split(make_dataset(np.arange(120) // 60, groups=groups), "1")
    assert list_sizes(splits) == [30, 10, 10, 60]
    assert splits.train.notes[0].startswith("10 examples were left out")


def test_groups_that_are_in_every_domain_are_divided():
    splits = dj.data.split(make_dataset(np.arange(120) // 60, groups=np.arange(120) % 60), "1")
    assert list_sizes(splits) == [24, 8, 8, 20]


@pytest.mark.parametrize("column_count", [1, 3, 9])
def test_discrete_rows_that_repeat_by_chance_are_all_used(column_count):
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=(1500, column_count))
    splits = dj.data.split(dj.Dataset.from_arrays(x, x[:, 0], np.arange(1500) % 3), "2")
    np.testing.assert_allclose(list_sizes(splits), [600, 200, 200, 500], atol=4)


def test_split_without_test_domain_is_60_20_20():
    train, validation, in_domain, out_of_domain = dj.data.split(make_dataset(np.arange(300) % 3))
    assert (len(train), len(validation), len(in_domain)) == (180, 60, 60)
    assert out_of_domain is None
    assert set(in_domain.rows).isdisjoint([*train.rows, *validation.rows])


def test_split_depends_on_seed():
    data = make_dataset(np.arange(300) % 3)
    assert set(dj.data.split(data, seed=1).train.rows) != set(dj.data.split(data).train.rows)


@pytest.mark.parametrize(
    ("data", "test_domain", "message"),
    [
        (make_dataset([0, 0, 1, 1]), "x", "Unknown domain 'x'. Choose from: 0, 1"),
        (make_dataset([0, 0, 0]), "0", "test_domain='0' is the only domain"),
        (make_dataset([0, 1, 2]), "2", "validation split is empty"),
        (make_dataset([0, 0, 1], ["a"] * 3), "1", "got one class"),
        (make_dataset([0] * 9 + [1], ["a"] * 9 + ["b"]), "1", "training split .* one class, 'a'"),
        (make_dataset([0] * 9 + [1], [3.5] * 10), "1", "target is constant"),
    ],
)
def test_split_rejects_insufficient_data(data, test_domain, message):
    with pytest.raises(dj.UserError, match=message):
        dj.data.split(data, test_domain)
