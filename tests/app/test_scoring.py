import csv
import html

import numpy as np
import pytest
from helpers import read_results

from dre_jax.app import scoring
from dre_jax.app.run_data import read_run_data
from dre_jax.app.runs import open_run


@pytest.mark.parametrize(
    ("section", "split"), [("in_domain", "in_domain_test"), ("out_of_domain", "test")]
)
def test_predictions_file_reproduces_accuracy(run, section, split):
    with (run / "predictions.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == split]
    scores = read_results(run)[section]
    assert len({row["path"] for row in rows}) == scores["count"]
    accuracy = np.mean([row["label"] == row["prediction"] for row in rows])
    assert accuracy == pytest.approx(scores["accuracy"])


def test_notes_on_scores_are_in_results_summary_and_report(run):
    results = read_results(run)
    report = html.unescape((run / "report.html").read_text())
    assert results["score_notes"]
    for note in results["score_notes"]:
        assert note in results["notes"]
        assert f"Note: {note}" in scoring.format_summary(results)
        assert note in report


def test_scoring_again_replaces_only_notes_on_scores(run):
    opened = open_run(run)
    opened.config.eval.max_examples = 0
    opened.results.update(notes=["On the data.", "Stale."], score_notes=["Stale."])
    results = scoring.score_trained_run(opened, read_run_data(opened)[1]).results
    assert results["notes"] == ["On the data.", *results["score_notes"]]
    assert "Stale." not in results["score_notes"]
