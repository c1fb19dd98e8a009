import pandas as pd
import pytest
from helpers import make_image

import dre_jax as dj
from dre_jax.data.images.manifest_columns import ColumnSettings
from dre_jax.data.images.manifests import list_manifest


def test_windows_manifest_resolves_paths_and_merges_boxes(tmp_path):
    (tmp_path / "manifest.csv").write_bytes(
        "Photos\r\nPath ;Label;Domain;X0;Y0;X1;Y1\r\nété\\a.jpg;Cat;007;1,5;2;3;4\r\n"
        "été\\a.jpg;Cat;007;5;6;7;8\r\n".encode("cp1252")
    )
    (entry,) = list_manifest(tmp_path / "manifest.csv").entries
    assert (entry.path, entry.label, entry.domain) == (tmp_path / "été/a.jpg", "Cat", "007")
    assert entry.boxes == ((1.5, 2, 3, 4), (5, 6, 7, 8))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a.jpg,,1,1,2,2", "has no labels"),
        ("a.jpg,x,5,5,2,2", r"two corners .* got \[5.0, 5.0, 2.0, 2.0\]"),
        ("a.jpg,x,0.1,0.1,0.5,0.5\nb.jpg,x,1,1,9,9", r"fractions .*row 2.* pixels .*row 3"),
    ],
)
def test_invalid_manifest_row_is_rejected(tmp_path, row, message):
    (tmp_path / "manifest.csv").write_text(f"path,label,x0,y0,x1,y1\n{row}\n")
    with pytest.raises(dj.UserError, match=message):
        list_manifest(tmp_path / "manifest.csv")


def write_manifest(root, **columns):
    """Writes the columns, with default paths and labels, and returns the manifest's path."""
    count = len(next(iter(columns.values())))
    defaults = {"path": [f"{i}.png" for i in range(count)], "label": list("ab" * count)[:count]}
    pd.DataFrame(defaults | columns).to_csv(root / "manifest.csv", index=False)
    return root / "manifest.csv"


def list_values(listing, field):
    return [getattr(entry, field) for entry in listing.entries]


@pytest.mark.parametrize(
    ("labels", "expected", "problem_counts"),
    [
        (["0", "0.0", "1.0", "1"], ["0", "0", "1", "1"], {}),
        (["1", "0", "-1.0", "NaN", ""], ["1", "0", "-1"], {"unlabeled": 2, "uncertain_label": 1}),
        (["1", "-1"], ["1", "-1"], {}),
        (["cat", "NA", "dog"], ["cat", "dog"], {"unlabeled": 1}),
        (["EU", "NA"], ["EU", "NA"], {}),
        (["0.5", "1.5"] * 2, ["0.5", "1.5"] * 2, {}),
        (["tench, Tinca tinca", "goldfish"], ["tench, Tinca tinca", "goldfish"], {}),
    ],
)
def test_labels_are_normalized(tmp_path, labels, expected, problem_counts):
    listing = list_manifest(write_manifest(tmp_path, label=labels))
    assert list_values(listing, "label") == expected
    assert {kind: len(rows) for kind, rows in listing.problems.items() if rows} == problem_counts


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["Edema", "Mass", "Edema|Mass", "Mass|Edema"], r"multi-label: row 4 has 'Edema\|Mass'"),
        (["Edema", "Mass", "Edema, Mass"], "multi-label: row 4"),
        (["['a']", "['b']", "['a', 'b']"], "multi-label: row 4"),
        ([index / 7 for index in range(40)], "look continuous: 40 distinct"),
    ],
)
def test_labels_that_are_not_classes_are_rejected(tmp_path, labels, message):
    with pytest.raises(dj.UserError, match=message):
        list_manifest(write_manifest(tmp_path, label=labels))


@pytest.mark.parametrize(
    ("domain", "group"), [("site", "patient_id"), ("Hospital ID", "SubjectID")]
)
def test_column_aliases_set_domain_and_group(tmp_path, domain, group):
    path = write_manifest(tmp_path, **{domain: list("nnss"), group: ["7", "7.0", "8", "NA"]})
    listing = list_manifest(path)
    assert list_values(listing, "domain") == list("nnss")
    assert list_values(listing, "group") == ["7", "7", "8", ""]
    disabled = list_manifest(path, ColumnSettings("none", "none"))
    assert {(entry.domain, entry.group) for entry in disabled.entries} == {("all", "")}


def test_unrecognized_columns_are_named_and_selectable(tmp_path):
    path = write_manifest(tmp_path, farm=list("nnss"), cow=list("xxyz"))
    (note,) = list_manifest(path).notes
    assert all(word in note for word in ("farm, cow", "data.domain_column", "data.group_column"))
    listing = list_manifest(path, ColumnSettings("Farm", "farm,cow"))
    assert list_values(listing, "group") == ["n/x", "n/x", "s/y", "s/z"]
    assert listing.notes == ()
    with pytest.raises(dj.UserError, match="Unknown column 'barn'"):
        list_manifest(path, ColumnSettings("barn"))


def test_class_identifier_is_not_a_group(tmp_path):
    indices = list(range(30)) * 2
    path = write_manifest(tmp_path, label=[f"c{index}" for index in indices], class_id=indices)
    assert set(list_values(list_manifest(path), "group")) == {""}


def test_several_domain_aliases_require_a_setting(tmp_path):
    with pytest.raises(dj.UserError, match=r"site, hospital .* data\.domain_column"):
        list_manifest(write_manifest(tmp_path, site=list("nnss"), hospital=list("xyxy")))


def test_image_in_two_splits_is_rejected(tmp_path):
    path = write_manifest(tmp_path, path=["a.png"] * 2, label=["a"] * 2, split=["train", "test"])
    with pytest.raises(dj.UserError, match=r"a\.png in two splits"):
        list_manifest(path)


def test_splits_and_subgroups_skip_unreadable_rows(tmp_path):
    for index in (0, 2, 3):
        make_image(index).save(tmp_path / f"{index}.png")
    write_manifest(tmp_path, split=["train", "train", "Val", "test"], sex=list("fmmf"))
    data = dj.data.read_images(tmp_path, 8, subgroups=["sex"])
    assert data.splits.tolist() == [0, 1, 2]
    assert [data.subgroup_names[index] for index in data.subgroups] == ["sex=f", "sex=m", "sex=f"]
    assert dj.data.read_images(tmp_path, 8, schema={"format": 1}).splits is None


def test_several_sheets_are_rejected_unless_format_1(tmp_path):
    path = tmp_path / "manifest.xlsx"
    with pd.ExcelWriter(path) as writer:
        for year in ("2020", "2021"):
            frame = pd.DataFrame({"path": [f"{year}.png"], "label": ["a"]})
            frame.to_excel(writer, sheet_name=year, index=False)
    with pytest.raises(dj.UserError, match="sheets 2020, 2021"):
        list_manifest(path)
    assert list_values(list_manifest(path, is_format_1=True), "path") == [tmp_path / "2020.png"]


def test_trailing_period_makes_no_new_class_or_domain(tmp_path):
    path = write_manifest(tmp_path, label=["cat", "cat.", "sp."], domain=["a.", "a", "b"])
    listing = list_manifest(path)
    assert list_values(listing, "label") == ["cat", "cat", "sp."]
    assert list_values(listing, "domain") == ["a", "a", "b"]
