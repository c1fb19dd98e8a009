import csv
import io

import pytest

from dre_jax.report import sweep_tables, table_formats


def make_record(method, domain, seed, accuracy, validation=0.5, settings=None):
    scores = {"accuracy": accuracy, "dec": {"erm": 0.2, "dre": 0.05}[method]}
    results = {
        "in_domain": scores,
        "out_of_domain": scores,
        "drop": None,
        "selected": {"validation_accuracy": validation},
    }
    return sweep_tables.SweepRecord(
        method, domain, seed, settings or {}, None if accuracy is None else results
    )


@pytest.fixture
def tables():
    accuracies = {"erm": [[0.5, 0.7], [0.6, 0.8]], "dre": [[0.6, None], [None, None]]}
    records = [
        make_record(method, domain, seed, accuracy)
        for method, rows in accuracies.items()
        for domain, row in zip(("location_38", "location_43"), rows, strict=True)
        for seed, accuracy in enumerate(row)
    ]
    return {
        table.title: table for table in sweep_tables.make_tables(records, "validation", "terra")
    }


def test_cells_show_mean_and_standard_error(tables):
    assert tables["Accuracy ↑ (%)"].rows[0] == ["erm", "60.0 ± 10.0", "70.0 ± 10.0", "65.0 ± 10.0"]


def test_cells_mark_missing_runs(tables):
    assert tables["Accuracy ↑ (%)"].rows[1] == ["dre", "60.0*", "n/a", "n/a"]


def test_published_rows_cover_the_swept_domains(tables):
    expected = ["dre (published, ResNet-50)", "48.1", "57.1", "52.6"]
    assert tables["Accuracy ↑ (%)"].rows[-1] == expected


def test_relative_dec_is_divided_by_erm(tables):
    assert tables["DEC relative to ERM ↓"].rows[1][1] == "0.250*"


def test_relative_dec_requires_erm():
    tables = sweep_tables.make_tables([make_record("dre", "a", 0, 0.5)], "validation", "")
    assert "DEC relative to ERM ↓" not in [table.title for table in tables]


@pytest.mark.parametrize(("selection", "index"), [("validation", 0), ("oracle", 1)])
def test_only_oracle_selection_uses_test_scores(selection, index):
    records = [make_record("erm", "a", 0, 0.5, 0.9), make_record("erm", "a", 0, 0.8, 0.6)]
    assert sweep_tables.select_trials(records, selection) == [records[index]]


def test_trials_are_selected_by_selection_metric():
    records = [make_record("erm", "a", 0, 0.5, 0.9), make_record("erm", "a", 0, 0.5, 0.6)]
    for record, score in zip(records, (0.1, 0.4), strict=True):
        record.results["selected"]["selection_score"] = score
    assert sweep_tables.select_trials(records, "validation") == records[1:]


def test_unfinished_trial_defers_selection():
    records = [make_record("erm", "a", 0, 0.5), make_record("erm", "a", 0, None)]
    assert sweep_tables.select_trials(records, "validation") == records[1:]


def test_csv_separates_mean_and_standard_error(tables):
    text = table_formats.format_tables(list(tables.values()), "csv")
    row = next(csv.DictReader(io.StringIO(text)))
    assert (row["value"], row["standard_error"], row["complete"]) == ("65.0", "10.0", "True")
    assert row["note"] == "Selection: training-domain validation, for checkpoints and for trials"


@pytest.mark.parametrize(
    ("style", "expected"), [("csv", ",'=a_b&<c>,"), ("latex", r"a\_b\&"), ("markdown", r"\<c\>")]
)
def test_names_are_escaped(style, expected):
    tables = sweep_tables.make_tables([make_record("erm", "=a_b&<c>", 0, 0.5)], "validation", "")
    assert expected in table_formats.format_tables(tables, style)


def test_tables_show_worst_group_and_each_group():
    records = [make_record("erm", "a", seed, 0.9) for seed in range(2)]
    for record, accuracy in zip(records, (0.1, 0.3), strict=True):
        groups = [
            {"class": "cat", "subgroup": "night", "count": 7, "accuracy": accuracy},
            {"class": "dog", "domain": "a", "count": 50, "accuracy": 1.0},
        ]
        added = {"worst_group_accuracy": accuracy, "balanced_accuracy": 0.6, "auroc": 0.75}
        record.results["out_of_domain"].update(added, groups=groups)
    overview, *tables = sweep_tables.make_tables(records, "validation", "")
    assert overview.rows[0][2:5] == ["20.0 ± 10.0", "60.0 ± 0.0", "0.750 ± 0.000"]
    (by_group,) = (table for table in tables if table.title == "Accuracy ↑ (%) by group")
    assert by_group.rows[0] == ["a", "cat in subgroup night", "7", "20.0 ± 10.0"]
