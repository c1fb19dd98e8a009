import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import LINEAR, make_function_model

import dre_jax as dj
from dre_jax.data.splits import Splits
from dre_jax.evaluation import diagnostics

ROW_COUNT = 200
NOISE = np.random.default_rng(0).normal(size=(ROW_COUNT, 2))
INDICES = np.arange(ROW_COUNT)


def evaluate_outputs(outputs, labels, domains=None):
    """Returns the joined notes of `dj.evaluate` for a model with the given outputs."""
    data = dj.Dataset.from_arrays(NOISE[: len(labels)], labels, domains)
    variables = {"params": {"head": np.ones((2, outputs.shape[1]), np.float32)}}
    results = dj.evaluate(LINEAR, variables, data, max_examples=0, predict_fn=lambda _: outputs)
    return " ".join(results["in_domain"]["notes"])


def test_majority_class_predictor_is_reported_with_baseline():
    notes = evaluate_outputs(np.eye(2)[0 * INDICES], np.where(INDICES < 8, "rare", "common"))
    assert "96.0%, is no better than the majority-class baseline, 96.0%" in notes
    assert "One class is never predicted: rare." in notes


def test_accuracy_within_noise_of_baseline_is_reported():
    labels = INDICES % 2
    notes = evaluate_outputs(np.eye(2)[labels ^ (INDICES < 94)], labels)
    assert "53.0%, is not significantly better than the majority-class baseline, 50.0%" in notes


@pytest.mark.parametrize("labels", [INDICES % 2, (INDICES < 8) * 1], ids=["balanced", "rare"])
def test_good_classifier_has_no_notes(labels):
    assert not evaluate_outputs(np.eye(2)[labels ^ (INDICES > 195)], labels)


def test_regressor_is_compared_with_constant():
    targets = INDICES % 2 * 4.0
    assert "constant baseline, 2 " in evaluate_outputs(np.full((ROW_COUNT, 1), 5.0), targets)
    assert not evaluate_outputs(targets[:, None] + NOISE[:, :1], targets)


@pytest.mark.parametrize(
    ("outputs", "labels", "domains", "expected"),
    [
        (np.full((20, 2), np.nan), INDICES[:20] % 2, None, "20 of 20 examples are NaN"),
        (np.full((20, 1), np.inf), NOISE[:20, 0], None, "20 of 20 examples are NaN"),
        (np.eye(2)[[1] * 20], [1] * 20, None, "All scored examples have the class '1'"),
        (np.eye(2)[[0, 1] * 10], [0, 1] * 10, [0, 1] * 10, "Each domain has one class"),
        (np.eye(2)[[0, 1, 0]], [1, 0, 0], None, "Too few independent examples (3)"),
    ],
)
def test_uninformative_scores_are_reported(outputs, labels, domains, expected):
    assert expected in evaluate_outputs(outputs, labels, domains)


def make_table(columns, labels):
    x = np.column_stack([NOISE[:, 0], *columns.values()])
    return dataclasses.replace(dj.Dataset.from_arrays(x, labels), features=("noise", *columns))


THREE_CLASSES = np.random.default_rng(1).integers(3, size=ROW_COUNT)
TWO_CLASSES = THREE_CLASSES % 2


@pytest.mark.parametrize(
    ("columns", "labels"),
    [
        ({"copy": TWO_CLASSES}, TWO_CLASSES),
        ({"copy": TWO_CLASSES ^ (INDICES < 2)}, TWO_CLASSES),
        ({"copy": NOISE[:, 1]}, NOISE[:, 1] > 1),
        ({"copy": TWO_CLASSES * (5 + NOISE[:, 1])}, TWO_CLASSES),
        ({f"copy={i}": i == THREE_CLASSES for i in range(3)}, THREE_CLASSES),
        ({"copy": np.exp(-NOISE[:, 1])}, NOISE[:, 1]),
    ],
    ids=["exact", "two_errors", "threshold", "dose", "one_hot", "monotonic"],
)
def test_feature_that_copies_target_is_named(columns, labels):
    (note,) = diagnostics.diagnose_features(make_table(columns, labels))
    assert "'copy'" in note


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        (2 * TWO_CLASSES + NOISE[:, 1], TWO_CLASSES),
        (INDICES % 2, INDICES < 6),
        (NOISE[:, 1] > 2, np.sort(TWO_CLASSES)),
        (np.zeros(ROW_COUNT), NOISE[:, 1]),
        (3 * NOISE[:, 1] + NOISE[:, 0], NOISE[:, 1]),
    ],
    ids=["strong", "rare_class", "sorted_labels", "constant", "correlated"],
)
def test_ordinary_feature_is_not_named(values, labels):
    assert not diagnostics.diagnose_features(make_table({"feature": values}, labels))


def test_one_class_domains_are_reported_and_unpaired():
    data = dj.Dataset.from_arrays(NOISE, INDICES % 3, np.array(list("abc"))[INDICES % 3])
    splits = dj.data.split(data, "c")
    assert "only one class: a (0), b (1), c (2)." in " ".join(diagnostics.diagnose_splits(splits))
    (note,) = diagnostics.diagnose_pairing(splits.train, 8, match_labels=False)
    assert "pair 0% of a batch, so its pair terms are inactive" in note


def test_rare_pairs_are_reported_with_remedy():
    data = dj.Dataset.from_arrays(NOISE, INDICES // 2 % 50, INDICES % 2)
    assert (
        "data.match_labels=true raises that to 100%"
        in diagnostics.diagnose_pairing(data, 8, match_labels=False)[0]
    )
    assert not diagnostics.diagnose_pairing(data, 8, match_labels=True)


def test_held_out_duplicates_of_validation_rows_are_counted():
    data = dj.Dataset.from_arrays(np.tile(NOISE[:80], (2, 1)), INDICES[:160] % 2)
    validation = data[64:80]
    notes = " ".join(diagnostics.diagnose_splits(Splits(data[:64], *[validation] * 2, data[80:])))
    assert "80 of the 160 examples are duplicates" in notes
    assert "80 held-out examples have a duplicate" in notes


def evaluate_pooled_model(cell_size, mask_size):
    def pool(params, x):
        count = 8 // cell_size
        return x.reshape(len(x), count, cell_size, count, cell_size, 3).mean((2, 4))

    model = make_function_model(pool, lambda params, a: jnp.mean(a, (1, 2)) @ params["head"])
    masks = np.zeros((12, 8, 8), bool)
    masks[:, :mask_size, :mask_size] = True
    x = np.random.default_rng(0).random((12, 8, 8, 3))
    data = dj.Dataset.from_arrays(x, INDICES[:12] % 2, masks=masks)
    variables = {"params": {"head": np.eye(3, 2, dtype=np.float32)}}
    return dj.evaluate(model, variables, data, max_perturbed=0)


def test_map_of_one_cell_is_reported_and_has_no_dec():
    results = evaluate_pooled_model(cell_size=8, mask_size=4)
    assert "is 1 x 1 for inputs of 8 x 8" in results["in_domain"]["notes"][0]
    assert not {"dec", "dead_maps", "iou"} & set(results["in_domain"])


def test_masks_smaller_than_cell_are_reported_and_scored():
    results = evaluate_pooled_model(cell_size=4, mask_size=2)
    assert (
        "2 x 2, and most masks are smaller than one of its cells (16 pixels)"
        in results["in_domain"]["notes"][0]
    )
    assert "iou" in results["in_domain"]


def test_table_with_one_feature_has_no_constant_maps():
    data = dj.Dataset.from_arrays(NOISE[:, :1], NOISE[:, 0] > 0)
    variables = {"params": {"head": np.array([[-1.5, 1.4]], np.float32)}}
    scores = dj.evaluate(LINEAR, variables, dataclasses.replace(data, features=("a",)))["in_domain"]
    assert "dead_maps" not in scores
    assert scores["feature_importance"]["all"]["a"] == pytest.approx(1.4)


def test_results_have_only_documented_sections():
    assert list(evaluate_pooled_model(8, 4)) == ["in_domain", "out_of_domain", "drop"]
