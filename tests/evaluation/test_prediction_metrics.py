import dataclasses
import json

import numpy as np
import pytest
from helpers import LINEAR
from scipy.special import softmax
from sklearn import metrics as sklearn_metrics

import dre_jax as dj
from dre_jax.evaluation.prediction_metrics import compute_task_metric, score_predictions
from dre_jax.evaluation.scores import Scores
from dre_jax.report import run_tables, text_summary
from dre_jax.report.records import RunSummary
from dre_jax.runtime import files


def make_dataset(labels, domains=None, **annotations):
    return dj.Dataset.from_arrays(np.arange(len(labels))[:, None], labels, domains, **annotations)


def compute_scores(outputs, data, **options):
    scores = Scores(len(data), np.random.default_rng(0))
    score_predictions(scores, outputs, data, **options)
    return json.loads(json.dumps(scores.results, allow_nan=False))


def sample_outputs(class_count):
    """Returns logits with many ties, and imbalanced labels."""
    rng = np.random.default_rng(0)
    labels = np.minimum(rng.geometric(0.6, 300) - 1, class_count - 1)
    return np.tile(rng.normal(np.eye(class_count)[labels[:100]]), (3, 1)), labels


@pytest.mark.parametrize("class_count", [2, 4])
def test_metrics_equal_scikit_learn(class_count):
    outputs, labels = sample_outputs(class_count)
    probabilities, predicted = softmax(outputs, 1), outputs.argmax(1)
    ranked = (labels, probabilities[:, 1])
    if class_count > 2:
        ranked = (np.eye(class_count)[labels], probabilities)
    expected = {
        "accuracy": sklearn_metrics.accuracy_score(labels, predicted),
        "balanced_accuracy": sklearn_metrics.balanced_accuracy_score(labels, predicted),
        "macro_f1": sklearn_metrics.f1_score(labels, predicted, average="macro"),
        "auroc": sklearn_metrics.roc_auc_score(*ranked),
        "auprc": sklearn_metrics.average_precision_score(*ranked),
        "brier": sklearn_metrics.brier_score_loss(labels, probabilities),
    }
    data = make_dataset(labels)
    scores = compute_scores(outputs, data)
    for name, value in expected.items():
        assert scores[name] == compute_task_metric(name, outputs, data) == pytest.approx(value)


def test_ece_sums_gaps_of_confidence_bins():
    confidences = np.repeat([0.7, 0.95], 10)
    labels = np.array([1] * 9 + [0] + [1] * 5 + [0] * 5)
    logits = np.log(confidences / (1 - confidences))[:, None]
    assert compute_scores(logits, make_dataset(labels))["ece"] == pytest.approx((0.2 + 0.45) / 2)


def test_positive_class_selects_class_of_auprc():
    outputs, labels = sample_outputs(2)
    data = make_dataset(np.array(["ill", "well"])[labels])
    scores = compute_scores(outputs, data, positive_class="Ill")
    expected = sklearn_metrics.average_precision_score(labels == 0, outputs @ [1, -1])
    assert (scores["auprc"], scores["positive_class"]) == (pytest.approx(expected), "ill")
    with pytest.raises(dj.UserError, match=r"positive_class 'sick'.* ill, well"):
        compute_scores(outputs, data, positive_class="sick")


def test_saturated_probabilities_keep_their_order():
    outputs = np.array([[100.0], [200], [300], [400]])
    assert compute_task_metric("auroc", outputs, make_dataset([0, 0, 1, 1])) == 1


def test_ranking_metrics_are_omitted_for_one_class():
    assert not {"auroc", "auprc"} & set(compute_scores(np.eye(2)[[1, 0]], make_dataset([1, 1])))


def test_metric_of_other_task_raises_user_error():
    with pytest.raises(dj.UserError, match=r"task metric 'auroc'.* mae"):
        compute_task_metric("auroc", np.zeros((2, 1)), make_dataset([0.5, 1.5]))


@pytest.mark.parametrize("attribute", ["domain", "subgroup"])
def test_model_that_predicts_site_has_worst_group_of_zero(attribute):
    sites, unrelated = np.arange(400) % 2, np.arange(400) // 2 % 2
    labels = np.where(np.arange(400) < 20, 1 - sites, sites)
    domains, subgroups = (sites, unrelated) if attribute == "domain" else (unrelated, sites)
    scores = compute_scores(np.eye(2)[sites], make_dataset(labels, domains, subgroups=subgroups))
    assert (scores["accuracy"], scores["worst_group_accuracy"]) == (0.95, 0)
    expected = {"class": "0", attribute: "1", "count": 10, "accuracy": 0}
    assert expected.items() < scores["groups"][0].items()
    assert {"count": 200, "accuracy": 0.95}.items() < scores[f"{attribute}s"]["0"].items()

    results = {"in_domain": scores, "out_of_domain": None, "drop": None}
    name = "0 in 1" if attribute == "domain" else "0 in subgroup 1"
    assert f"{name} 0.0% (n=10)" in " ".join(text_summary.summarize_results(results))
    group_table, _, _ = run_tables.make_group_tables(RunSummary("erm", results, []))
    assert group_table.rows[0] == [name, "in domain", "0.0%\n0.0% to 27.8%", "10"]


def test_regression_scores_domains_and_subgroups_in_target_units():
    data = make_dataset(np.arange(8.0), ["a", "b"] * 4, subgroups=["x"] * 4 + ["y"] * 4)
    outputs = (data.labels + 1 + 2 * data.domains)[:, None]
    scores = compute_scores(outputs, dataclasses.replace(data, target_scale=10.0))
    assert [(e["mae"], e["count"]) for e in scores["domains"].values()] == [(10, 4), (30, 4)]
    assert scores["subgroups"]["y"]["mae"] == scores["baseline"]["mae"] == 20


def test_results_are_small_with_1000_classes_and_500_domains():
    rng = np.random.default_rng(0)
    data = make_dataset(np.arange(2000) % 1000, rng.integers(500, size=2000))
    scores = compute_scores(rng.normal(size=(2000, 1000)).astype(np.float32), data)
    assert len(files.encode_json(scores)) < 300_000
    assert scores["group_count"] > len(scores["groups"]) == 200
    assert len(scores["top_confusions"]) == 100


@pytest.mark.parametrize(
    ("error_count", "expected"),
    [
        (8, "Accuracy shows no significant change (100.0% to 98.0%)."),
        (40, "Accuracy worsens from 100.0% to 90.0%."),
    ],
)
def test_80_correct_examples_do_not_imply_perfect_accuracy(error_count, expected):
    def predict(data):
        is_wrong = (len(data) == 400) & (data.rows < error_count)
        return np.eye(2)[data.labels ^ is_wrong]

    datasets = (make_dataset(np.arange(count) % 2) for count in (80, 400))
    variables = {"params": {"head": np.ones((1, 2), np.float32)}}
    results = dj.evaluate(LINEAR, variables, *datasets, max_examples=0, predict_fn=predict)
    assert text_summary.summarize_results(results | {"test_domain": "b"})[1] == expected
