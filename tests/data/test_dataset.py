import grain
import numpy as np
import pytest

import dre_jax as dj

INPUTS, LABELS = np.zeros((4, 2)), [0, 1, 0, 1]


def test_from_source_reads_grain_records():
    source = grain.MapDataset.range(4).map(
        lambda n: {"image": np.full((2, 2, 3), n, np.uint8), "label": n % 2, "site": "ab"[n // 2]}
    )
    data = dj.Dataset.from_source(source, domain="site")
    assert data.domains.tolist() == [0, 0, 1, 1]
    assert data[2:].inputs()[:, 0, 0, 0].tolist() == [2, 3]


def test_indexing_preserves_subgroups():
    data = dj.Dataset.from_arrays(INPUTS, LABELS, subgroups=["water", "land", "land", "air"])
    subset = data[np.array([3, 0])]
    assert subset.subgroup_names == ("air", "land", "water")
    assert subset.subgroups.tolist() == [0, 2]


def test_fingerprint_depends_on_subgroups():
    fingerprints = {
        dj.Dataset.from_arrays(INPUTS, LABELS, subgroups=subgroups).fingerprint
        for subgroups in (None, [0, 0, 1, 1], [0, 1, 1, 1])
    }
    assert len(fingerprints) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": np.zeros(4)}, r"x must have an example axis and a feature axis, got \(4,\)"),
        ({"x": np.full((4, 2), np.nan)}, "x must be finite, got 8"),
        ({"x": np.zeros((0, 2)), "y": []}, "at least one example"),
        ({"y": [0, 1]}, r"y must have shape \(4,\), got \(2,\)"),
        ({"y": [0, 1, 0, -1]}, "non-negative, got -1"),
        ({"y": [0.5, 1, 0, np.inf]}, "y must be finite, got 1"),
        ({"subgroups": [0]}, r"subgroups must have shape \(4,\), got \(1,\)"),
        ({"masks": np.zeros((4, 3))}, r"masks must have shape \(4, 2\)"),
    ],
)
def test_from_arrays_rejects_invalid_argument(arguments, message):
    with pytest.raises(dj.UserError, match=message):
        dj.Dataset.from_arrays(**{"x": INPUTS, "y": LABELS, **arguments})


@pytest.mark.parametrize("y", [["bee", "Cow", "cow", "cow"], [1, 2, 2, 2], [1.0, 2.0, 2.0, 2.0]])
def test_declared_classes_determine_label_indices(y):
    data = dj.Dataset.from_arrays(INPUTS, y, classes=["ant", "bee", "cow"])
    assert (data.classes, data.labels.tolist()) == (("ant", "bee", "cow"), [1, 2, 2, 2])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": list("abab"), "classes": ["a", "c"]}, "labels b are not among the classes a, c"),
        ({"y": [0, 1, 2, 2], "classes": ["a", "b"]}, "not among the classes a, b"),
        ({"y": [0.5] * 4, "classes": ["a", "b"]}, "names or indices, got 0.5"),
        ({"y": LABELS, "classes": ["a", "a"]}, "classes must be distinct"),
        ({"y": ["a", None, "b", "a"]}, "got 1 missing"),
        ({"y": LABELS, "splits": ["train", "test", "holdout", ""]}, "got 'holdout'"),
    ],
)
def test_invalid_annotation_raises_user_error(arguments, message):
    with pytest.raises(dj.UserError, match=message):
        dj.Dataset.from_arrays(INPUTS, **arguments)


def test_object_labels_of_numbers_index_the_outputs():
    data = dj.Dataset.from_arrays(INPUTS, np.array([0, 2, 10, 2], object))
    assert data.labels.tolist() == [0, 2, 10, 2]


def test_split_names_are_parsed_by_every_constructor():
    names = ["Train", "val", "test", ""]
    records = [{"image": np.zeros(2), "label": 0, "part": name} for name in names]
    for data in (
        dj.Dataset.from_arrays(INPUTS, LABELS, splits=names),
        dj.Dataset.from_source(records, splits="part"),
        dj.Dataset.from_source(records, splits=names),
    ):
        assert data.splits.tolist() == [0, 1, 2, -1]
