import dataclasses
import functools
import json

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import LINEAR, make_function_model

import dre_jax as dj
from dre_jax.evaluation import map_metrics
from dre_jax.metrics import intervals
from dre_jax.metrics.registry import METRICS, PrimaryMetric
from dre_jax.metrics.specs import MapMean, MetricSpec, PredictionMetric
from dre_jax.report import page, sweep_tables, text_summary


def make_corner_dataset(seed):
    """The class is the colour of the top left corner. The last four masks are empty."""
    labels = np.arange(16) // 2 % 2
    x = 0.1 * np.random.default_rng(seed).random((16, 12, 12, 3))
    x[np.arange(16), :3, :3, labels] = 1
    masks = np.zeros((16, 12, 12), bool)
    masks[:12, :3, :3] = True
    return dj.Dataset.from_arrays(x, labels, np.arange(16) % 2, masks=masks)


def pool_and_classify(params, activations):
    return jnp.mean(activations, (1, 2)) @ params["head"]


VARIABLES = {"params": {"head": 100 * np.eye(3, 2, dtype=np.float32)}}
CORNER_MODEL = make_function_model(lambda params, x: x**2, pool_and_classify)
CONSTANT_MAP_MODEL = make_function_model(
    lambda params, x: params["scale"] * x + params["offset"], pool_and_classify
)


def evaluate_corner_model(**options):
    datasets = make_corner_dataset(0), make_corner_dataset(1)
    return dj.evaluate(CORNER_MODEL, VARIABLES, *datasets, **options)


get_cached_results = functools.cache(evaluate_corner_model)


@pytest.mark.parametrize("target", ["predicted", "true"])
def test_model_that_uses_the_object_beats_random_baseline(target):
    scores = get_cached_results(target=target)["out_of_domain"]
    random = scores["random"]
    expected = {"accuracy": 1, "macro_f1": 1, "iou": 1, "pointing_game": 1, "dead_maps": 0}
    assert {name: scores[name] for name in expected} == expected
    assert scores["iauc"] > random["iauc"]
    assert scores["dauc"] < random["dauc"]
    assert scores["dec"] < 0.1 * random["dec"]
    assert scores["max_sensitivity"] < random["max_sensitivity"]
    assert random["energy_in_mask"] == pytest.approx(9 / 144, abs=0.02)


@pytest.mark.parametrize(("target", "is_normalized"), [("predicted", False), ("true", True)])
def test_only_true_class_curves_are_normalized(target, is_normalized):
    curve = get_cached_results(target=target)["out_of_domain"]["curves"]["insertion"]
    assert (curve["values"][-1] == 1) == is_normalized


def test_empty_masks_are_counted_and_excluded():
    scores = get_cached_results(target="predicted")["out_of_domain"]
    assert scores["empty_masks"] == 4
    assert scores["examples"]["iou"] == 12


def test_interval_contains_estimate():
    scores = get_cached_results(target="predicted")["out_of_domain"]
    low, high = scores["intervals"]["dec"]
    assert low < scores["dec"] < high


def test_drop_is_in_domain_minus_out_of_domain():
    results = get_cached_results(target="predicted")
    assert results["drop"]["dec"] == results["in_domain"]["dec"] - results["out_of_domain"]["dec"]


@pytest.mark.parametrize(
    ("scale", "offset"), [(0, 0), (0, 1), (-1, -1)], ids=["zero", "constant", "negative"]
)
def test_constant_maps_score_no_better_than_random_maps(scale, offset):
    params = {**VARIABLES["params"], "scale": np.float32(scale), "offset": np.float32(offset)}
    scores = dj.evaluate(CONSTANT_MAP_MODEL, {"params": params}, make_corner_dataset(0))
    scores = json.loads(json.dumps(scores["in_domain"], allow_nan=False))
    assert scores["dead_maps"] == 1
    assert scores["randomisation"] == 1
    assert scores["max_sensitivity"] == pytest.approx(scores["random"]["max_sensitivity"])
    assert scores["energy_in_mask"] < 0.07
    assert scores["iou"] < 0.2
    if scale == 0:  # DEC uses raw maps, and a negative map is constant only after the ReLU.
        assert scores["dec"] == pytest.approx(scores["random"]["dec"])


def test_dec_pairs_have_equal_labels_and_different_domains():
    data = make_corner_dataset(0)
    partners, _ = map_metrics.sample_pairs(data, data, 0)
    np.testing.assert_array_equal(data.labels[partners], data.labels)
    assert np.all(data.domains[partners] != data.domains)


def test_regression_reports_mae_and_scientific_consistency():
    x = np.random.default_rng(0).normal(size=(40, 3))
    data = dataclasses.replace(dj.Dataset.from_arrays(x, x[:, 0] + 0.5), features=("a", "b", "c"))
    variables = {"params": {"head": np.eye(3, 1, dtype=np.float32)}}
    scores = dj.evaluate(LINEAR, variables, data, expert={"a": 1, "B": 1})["in_domain"]
    assert scores["mae"] == pytest.approx(0.5)
    assert scores["scientific_consistency"] == pytest.approx(0.5**0.5)
    assert "scientific_consistency" not in dj.evaluate(LINEAR, variables, data)["in_domain"]


def test_brief_evaluation_omits_metrics_and_changes_no_value():
    full = get_cached_results(target="predicted")["in_domain"]
    brief = get_cached_results(brief=True)["in_domain"]
    omitted = {"dauc", "pixel_perturbation", "max_sensitivity", "randomisation"}
    assert (brief["iauc"], brief["dec"]) == (full["iauc"], full["dec"])
    assert set(full) - set(brief) == omitted


def test_duplicates_count_as_one_observation():
    def compute_intervals(copy_count):
        data = make_corner_dataset(0)
        indices = np.repeat(np.arange(16), copy_count)
        data = dj.Dataset.from_arrays(data.inputs(indices), np.zeros(len(indices), int))
        scores = dj.evaluate(CORNER_MODEL, VARIABLES, data, max_perturbed=0)["in_domain"]
        return [scores["intervals"][name] for name in ("accuracy", "sparseness")]

    np.testing.assert_allclose(compute_intervals(4), compute_intervals(1), rtol=1e-5)


def test_classes_are_matched_by_name():
    data = dataclasses.replace(make_corner_dataset(0), classes=("red", "green"))
    reordered = dataclasses.replace(data, classes=("green", "red"), labels=1 - data.labels)
    results = dj.evaluate(CORNER_MODEL, VARIABLES, data, reordered, max_examples=0)
    assert results["out_of_domain"]["accuracy"] == 1


def test_unknown_class_raises_user_error():
    data = dataclasses.replace(make_corner_dataset(0), classes=("red", "green"))
    other = dataclasses.replace(data, classes=("red", "blue"))
    with pytest.raises(dj.UserError, match="blue"):
        dj.evaluate(CORNER_MODEL, VARIABLES, data, other)


def test_pixel_perturbation_averages_5_to_50_percent_of_curve():
    scores = get_cached_results(target="predicted")["out_of_domain"]
    curve = scores["curves"]["pixel_perturbation"]
    assert curve["shares"] == [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0]
    assert scores["pixel_perturbation"] == pytest.approx(np.mean(curve["values"][2:6]))
    assert scores["random"]["pixel_perturbation"] == pytest.approx(np.mean(curve["random"][2:6]))


def test_predict_fn_replaces_model_and_runs_once_for_each_dataset():
    calls = []

    def predict_wrong_class(data):
        calls.append(data)
        return np.eye(2)[1 - data.labels]

    datasets = make_corner_dataset(0), make_corner_dataset(1)
    results = dj.evaluate(
        CORNER_MODEL, VARIABLES, *datasets, max_perturbed=0, predict_fn=predict_wrong_class
    )
    assert calls == list(datasets)
    assert results["in_domain"]["accuracy"] == results["out_of_domain"]["accuracy"] == 0


def estimate_margin(predictions):
    outputs, labels = predictions.outputs, predictions.labels
    return intervals.estimate_mean(np.where(labels, 1, -1) * (outputs[:, 1] - outputs[:, 0]))


ADDED_METRICS = {
    "margin": PrimaryMetric("Margin", "The mean margin.", PredictionMetric(estimate_margin)),
    "attribution_mean": PrimaryMetric(
        "Attribution mean", "The mean over pixels.", MapMean(lambda maps: jnp.mean(maps, (1, 2)))
    ),
}


class TestRegisteredMetrics:
    @pytest.fixture
    def results(self, monkeypatch):
        for name, spec in ADDED_METRICS.items():
            monkeypatch.setitem(METRICS, name, spec)
        metadata = {
            "explainer": "grad_cam",
            "explained_class": "predicted",
            "test_domain": "site",
            "classes": ["0", "1"],
            "notes": [],
        }
        return json.loads(json.dumps(evaluate_corner_model(max_perturbed=0) | metadata))

    def test_map_metric_is_mean_over_examples(self, results):
        expected = dj.explain(CORNER_MODEL, VARIABLES, make_corner_dataset(0)).mean()
        assert results["in_domain"]["attribution_mean"] == pytest.approx(expected)
        assert results["in_domain"]["random"]["attribution_mean"] == pytest.approx(0.5, abs=0.02)

    @pytest.mark.parametrize("section", ["in_domain", "out_of_domain", "drop"])
    def test_results_have_intervals(self, results, section):
        assert all(np.ptp(results[section]["intervals"][name]) > 0 for name in ADDED_METRICS)

    def test_report_summary_and_sweep_tables_show_them(self, results):
        html = page.render_report("title", [page.RunSummary("erm", results, [])], [])
        summary = " ".join(text_summary.summarize_results(results))
        record = sweep_tables.SweepRecord("erm", "site", 0, {}, results)
        titles = [table.title for table in sweep_tables.make_tables([record], "validation", "")]
        for spec in ADDED_METRICS.values():
            assert f"<td>{spec.heading}" in html
            assert spec.title in summary
            assert spec.heading in titles

    def test_existing_intervals_are_unchanged(self, results, monkeypatch):
        monkeypatch.undo()
        expected = evaluate_corner_model(max_perturbed=0)
        for section in ("in_domain", "out_of_domain", "drop"):
            assert expected[section]["intervals"].items() < results[section]["intervals"].items()


def test_undefined_metric_is_omitted(monkeypatch):
    spec = MetricSpec("Undefined", "", PredictionMetric(lambda _: intervals.Estimate(np.nan)))
    monkeypatch.setitem(METRICS, "undefined", spec)
    assert "undefined" not in evaluate_corner_model(max_examples=0)["in_domain"]
