import shutil

import numpy as np
import pytest
from helpers import make_image, write_image_tree

import dre_jax as dj
from dre_jax.data.images.directory_tree import list_tree


def test_hidden_and_non_image_files_are_ignored(tmp_path):
    write_image_tree(tmp_path, "a", count=1)
    expected = list_tree(tmp_path).entries
    for name in (
        ".DS_Store",
        "a/Thumbs.db",
        "a/cat/._0.png",
        "__MACOSX/a/cat/0.png",
        "a/.ipynb_checkpoints/0.png",
        "a/cat/notes.txt",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(expected[0].path, tmp_path / name)
    assert list_tree(tmp_path).entries == expected


def test_nested_files_and_symlinks_are_read(tmp_path):
    root = write_image_tree(tmp_path / "mes données", "ab", count=1)
    (root / "a/cat/2021/été").mkdir(parents=True)
    make_image(0).save(root / "a/cat/2021/été/IMG 1.JPG", "png")
    (root / "a/cat/link.png").symlink_to(root / "b/dog/0.png")
    (root / "a/cat/cycle").symlink_to(root / "a")
    (root / "c").symlink_to(root / "b")
    data = dj.data.read_images(root, 16)
    assert data.classes == ("cat", "dog")
    assert np.bincount(data.domains).tolist() == [4, 2, 2]
    assert data.notes == ()


def test_single_level_tree_has_one_domain(tmp_path):
    write_image_tree(tmp_path, "a")
    assert {entry.domain for entry in list_tree(tmp_path / "a").entries} == {"all"}


def test_mixed_depths_are_rejected(tmp_path):
    write_image_tree(tmp_path, "a")
    make_image(0).save(tmp_path / "a/extra.png")
    with pytest.raises(dj.UserError, match=r"extra\.png is not in a <domain>/<class>/ directory"):
        list_tree(tmp_path)


def touch_files(root, paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()


@pytest.mark.parametrize(
    "pattern",
    ["{s}/{c}", "{c}/{s}", "{s}/{d}/{c}", "{d}/{s}/{c}", "{d}/{c}/{s}", "{s}/{d}/{c}/2021"],
)
@pytest.mark.parametrize(
    "split_names", [("train", "crossval", "test"), ("Training_set", "val", "Testing")]
)
def test_split_directories_are_read_at_any_level(tmp_path, pattern, split_names):
    expected = {
        tmp_path / pattern.format(s=name, d=domain, c=label) / "0.png": (label, domain, split)
        for split, name in enumerate(split_names)
        for domain in (("north", "south") if "{d}" in pattern else ("all",))
        for label in ("cat", "dog")
    }
    touch_files(tmp_path, expected)
    entries = list_tree(tmp_path).entries
    assert {entry.path: (entry.label, entry.domain, entry.split) for entry in entries} == expected


def test_domain_without_split_directories_has_no_split(tmp_path):
    touch_files(tmp_path, ["a/train/cat/0.png", "a/test/cat/0.png", "b/cat/0.png"])
    actual = [(entry.domain, entry.label, entry.split) for entry in list_tree(tmp_path).entries]
    assert actual == [("a", "cat", 2), ("a", "cat", 0), ("b", "cat", -1)]


def test_class_named_train_is_not_a_split(tmp_path):
    touch_files(tmp_path, ["a/bus/0.png", "a/train/0.png", "b/train/0.png"])
    assert [entry.label for entry in list_tree(tmp_path).entries] == ["bus", "train", "train"]


def test_splits_among_other_directories_require_a_setting(tmp_path):
    write_image_tree(tmp_path, ("train", "test", "external"), count=1)
    with pytest.raises(dj.UserError, match=r"\(external\).*data.split_column=none"):
        dj.data.read_images(tmp_path, 8)
    data = dj.data.read_images(tmp_path, 8, split_column="none")
    assert data.domain_names == ("external", "test", "train")
    assert data.splits is None


def test_patient_directories_below_classes_are_reported(tmp_path):
    touch_files(tmp_path, [f"{label}/{label}_{i}/0.png" for label in ("cat", "dog") for i in "12"])
    assert "If the classes are cat, dog" in list_tree(tmp_path).notes[0]


@pytest.mark.parametrize(
    ("image_pattern", "mask_patterns"),
    [
        ("{}/0.jpg", ["{}/0_mask.png"]),
        ("{}/0.jpg", ["{}/mask_0.png"]),
        ("{}/0.jpg", ["{}/0_mask.png", "{}/0_mask_1.png"]),
        ("{}/images/0.jpg", ["{}/masks/0.png"]),
        ("images/{}/0.jpg", ["masks/{}/0_segmentation.png"]),
    ],
)
def test_mask_files_are_paired_with_images(tmp_path, image_pattern, mask_patterns):
    labels = ("cat", "dog")
    patterns = [image_pattern, *mask_patterns]
    touch_files(tmp_path, [pattern.format(label) for pattern in patterns for label in labels])
    assert [(e.label, e.domain, e.masks) for e in list_tree(tmp_path).entries] == [
        (label, "all", tuple(tmp_path / pattern.format(label) for pattern in mask_patterns))
        for label in labels
    ]


def test_class_named_mask_holds_examples(tmp_path):
    touch_files(tmp_path, ["mask/0.png", "mask/mask_1.png", "none/0.png", "none/1_no_mask.png"])
    assert [entry.masks for entry in list_tree(tmp_path).entries] == [()] * 4


def test_unsupported_files_are_reported(tmp_path):
    write_image_tree(tmp_path, "a", count=1)
    touch_files(tmp_path, ["a/cat/0.xyz", "a/cat/0.json", "b/cat/1.nii.gz", "b/cat/2.NEF"])
    data = dj.data.read_images(tmp_path, 8)
    assert data.counts == {"unsupported_format": 3}
    assert all(name in data.notes[0] for name in ("0.xyz", "1.nii.gz", "2.NEF"))


@pytest.mark.parametrize("directory", ["", "out", "a/cat"])
@pytest.mark.parametrize("marker", ["predictions.csv", ".predictions.jsonl"])
def test_own_outputs_are_not_data(tmp_path, directory, marker):
    expected = list_tree(write_image_tree(tmp_path, "ab", count=1))
    touch_files(tmp_path / directory, [marker, "overlays/0.png", "maps/0.npy", "maps.png"])
    (tmp_path / directory / "report.html").write_text("<title>erm · dre-jax</title>")
    assert list_tree(tmp_path) == expected


def test_foreign_file_named_maps_is_data(tmp_path):
    touch_files(tmp_path, ["a/maps.png", "a/report.html", "overlays/0.png"])
    assert len(list_tree(tmp_path).entries) == 2
