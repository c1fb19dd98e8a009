import itertools

import numpy as np
import pandas as pd
import pytest
from helpers import make_patient_frame
from hypothesis import given, settings
from hypothesis import strategies as st

import dre_jax as dj
from dre_jax.app import sources
from dre_jax.app.config import apply_overrides
from dre_jax.app.config_request import ConfigRequest
from dre_jax.app.source_cache import SourceCache
from dre_jax.data.tabular import table_reader

INDICES = np.arange(90)


def make_config(path, **data_settings):
    config = ConfigRequest.parse("table", {}).resolve()
    data_settings = {"root": str(path), "target": "ill", "domain_column": "site", **data_settings}
    apply_overrides(config, {f"data.{key}": value for key, value in data_settings.items()})
    return config


def split_file(path, **data_settings):
    config = make_config(path, **data_settings)
    return sources.split_source(config, sources.parse_source(config))


def split_frame(directory, frame, **data_settings):
    frame.to_csv(directory / "table.csv", index=False)
    return split_file(directory / "table.csv", **data_settings)


def assert_disjoint(values, splits):
    for first, second in itertools.combinations(splits, 2):
        assert set(values[first.rows]).isdisjoint(values[second.rows])


def test_encoding_is_fitted_on_training_rows(tmp_path):
    frame = make_patient_frame()
    frame.loc[frame.site == "a", "age"] += 1000
    source, splits = split_frame(tmp_path, frame, in_domain_test="a")
    assert source.encoding.columns[0].mean == pytest.approx(frame.age[splits.train.rows].mean())
    np.testing.assert_allclose(splits.train.inputs()[:, :2].std(0), 1, rtol=1e-5)


def test_repeated_rows_stay_in_one_split(tmp_path):
    _, splits = split_frame(tmp_path, pd.concat([make_patient_frame()] * 3))
    assert [len(part) for part in splits] == [108, 36, 36, 90]
    assert_disjoint(np.tile(INDICES, 3), splits)


def test_missing_group_ids_are_separate_groups(tmp_path):
    frame = make_patient_frame().assign(ward=np.where(INDICES < 30, "NA", INDICES.astype(str)))
    _, splits = split_frame(tmp_path, frame, group_column="ward")
    assert np.bincount(splits.validation.domains).tolist() == [6, 6]


@pytest.mark.parametrize("name", ["patient", "PatientID", "burst", "subject no", "id", "herd_id"])
def test_repeating_identifier_becomes_group(tmp_path, name):
    frame = make_patient_frame().assign(
        **{name: INDICES // 3}, visit_id=INDICES // 3 * 2 + INDICES % 2
    )
    source, splits = split_frame(tmp_path, frame)
    assert source.data.features == ("age", "pressure", "smoker=no", "smoker=yes")
    assert_disjoint(INDICES // 3, splits)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"tag": [f"P{index // 3:03}" for index in INDICES]}, "'tag' has 30 values"),
        ({"patient_id": INDICES // 3, "doctor_id": INDICES % 30}, "patient_id, doctor_id"),
    ],
)
def test_ambiguous_identifier_is_named(tmp_path, columns, message):
    with pytest.raises(dj.UserError, match=f"{message}.*data.group_column"):
        split_frame(tmp_path, make_patient_frame().assign(**columns))


def test_ids_dates_and_empty_columns_are_not_features(tmp_path):
    dates = pd.date_range("2021-01-01", periods=9).repeat(10)
    frame = make_patient_frame().assign(
        record=[f"R{index}" for index in INDICES],
        position=INDICES + 1,
        seen=dates,
        born=dates.strftime("%d.%m.%Y"),
        visit_date=44200 + INDICES // 2,
        remark="",
        patient_age=INDICES // 3,
        group=INDICES % 2,
    )
    source, _ = split_frame(tmp_path, frame)
    assert [column.name for column in source.encoding.columns] == [
        "age",
        "pressure",
        "smoker",
        "patient_age",
        "group",
    ]


def test_split_column_is_honored(tmp_path):
    frame = make_patient_frame().assign(split=["train", "Train", "", "val", "test"] * 18)
    source, splits = split_frame(tmp_path, frame)
    assert [part and len(part) for part in splits] == [54, 18, 18, None]
    assert len(source.data.features) == 4


def test_subgroups_are_combinations_of_columns(tmp_path):
    frame = make_patient_frame().assign(sex=["f", "M", "m"] * 30, ward=["3", "3.0", "4"] * 30)
    data = split_frame(tmp_path, frame, subgroups="sex,ward")[0].data
    assert data.subgroup_names == ("sex=f, ward=3", "sex=M, ward=3", "sex=M, ward=4")
    assert data.subgroups.tolist() == [0, 1, 2] * 30


def test_notes_name_domain_with_missing_column_and_unseen_categories(tmp_path):
    frame = make_patient_frame()
    frame.loc[60:, "age"], frame.loc[60:, "smoker"] = np.nan, frame.smoker[60:].str[0]
    missing_note, unseen_note = split_frame(tmp_path, frame)[1].train.notes
    assert "'age' is entirely missing in c" in missing_note
    assert "'smoker' has values" in unseen_note
    assert "n, y. Known values: no, yes. They occur in c" in unseen_note


def test_cache_parses_table_once_for_all_seeds_and_domains(tmp_path, monkeypatch):
    make_patient_frame().to_csv(tmp_path / "table.csv", index=False)
    cache, descriptions = SourceCache(), []
    cache.read_source(make_config(tmp_path / "table.csv"))
    monkeypatch.delattr(table_reader, "read_frame")
    for seed, test_domain in enumerate("aab"):
        config = make_config(tmp_path / "table.csv", test_domain=test_domain)
        config.seed = seed
        descriptions.append(sources.split_source(config, cache.read_source(config))[0].describe())
        assert cache.read_source(config, descriptions[-1]) is cache.read_source(config)
    assert len({description["fingerprint"] for description in descriptions}) == 1
    assert len({str(description["encoding"]) for description in descriptions}) == 3


WRITERS = {
    "plain.csv": lambda frame, path: frame.to_csv(path, index=False, quoting=1, na_rep="NA"),
    "indexed.csv": lambda frame, path: frame.to_csv(path, encoding="utf-16", sep="\t"),
    "german.csv": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=","),
    "book.xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=1),
    "columns.parquet": lambda frame, path: frame.to_parquet(path),
}


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.integers(0, 2**31), st.sampled_from(sorted(WRITERS)), st.booleans())
def test_file_format_does_not_change_splits_or_inputs(tmp_path_factory, seed, name, has_floats):
    directory, rng = tmp_path_factory.mktemp("formats"), np.random.default_rng(seed)
    frame = make_patient_frame(seed=seed).assign(
        site=INDICES // 30, patient_id=INDICES // 2, stage=rng.integers(3, size=90)
    )
    frame["age"] = frame.age.mask(rng.random(90) < 0.1)
    expected_source, expected = split_frame(directory, frame, categorical="stage")
    if has_floats:
        frame = frame.astype(dict.fromkeys(["site", "patient_id", "stage", "ill"], float))
    WRITERS[name](frame, directory / name)
    source, actual = split_file(directory / name, categorical="stage")
    assert source.describe() == expected_source.describe()
    for actual_part, expected_part in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_part.inputs(), expected_part.inputs())
        np.testing.assert_array_equal(actual_part.labels, expected_part.labels)
