import dataclasses

import numpy as np
import pytest
from helpers import LINEAR, make_function_model

import dre_jax as dj
from dre_jax import inference
from dre_jax.checks.declarations import Declaration, attach_declaration

WEIGHTS = np.array([[1, 2, 3], [4, 5, 6]], np.float32)
VARIABLES, SINGLE_OUTPUT = ({"params": {"head": WEIGHTS[:, :count]}} for count in (3, 1))
X = np.array([[1, 1], [-1, -1], [2, 0], [0, -2]], np.float32)
SIGNS, GRADIENT = np.array([[1], [-1], [1], [-1]]), np.tile(WEIGHTS[:, 0], (4, 1))
DENSE = make_function_model(lambda p, x: x, lambda p, a: a @ p["head"])
GRID = -np.ones((1, 4, 4, 2))


def test_single_logit_explains_predicted_class(caplog):
    np.testing.assert_array_equal(dj.explain(LINEAR, SINGLE_OUTPUT, X), SIGNS * GRADIENT)
    assert "classification=False" in caplog.text
    caplog.clear()
    data = dj.Dataset.from_arrays(X, [0, 0, 1, 1])
    np.testing.assert_array_equal(dj.explain(LINEAR, SINGLE_OUTPUT, data), SIGNS * GRADIENT)
    assert not caplog.text


def test_regression_output_is_never_negated():
    declared = attach_declaration(LINEAR, Declaration((2,), ()))
    for maps in (
        dj.explain(LINEAR, SINGLE_OUTPUT, X, classification=False),
        dj.explain(LINEAR, SINGLE_OUTPUT, dj.Dataset.from_arrays(X, X[:, 0])),
        dj.explain(declared, SINGLE_OUTPUT, X),
        dj.explain(declared, SINGLE_OUTPUT, X, target=0),
    ):
        np.testing.assert_array_equal(maps, GRADIENT)
    dense_maps = dj.explain(DENSE, SINGLE_OUTPUT, GRID, raw=True)
    np.testing.assert_array_equal(dense_maps[0, 2, 2], WEIGHTS[:, 0])


def test_whole_float_target_selects_class():
    np.testing.assert_array_equal(dj.explain(LINEAR, VARIABLES, X, target=2.0)[0], WEIGHTS[:, 2])


@pytest.mark.parametrize(
    ("model", "variables", "x", "target", "message"),
    [
        (LINEAR, VARIABLES, X, 0.5, "class from 0 to 2"),
        (LINEAR, VARIABLES, X, np.nan, "class from 0 to 2"),
        (DENSE, VARIABLES, GRID, 7, "class from 0 to 2"),
        (DENSE, SINGLE_OUTPUT, GRID, 1, "regression output has no classes"),
        (LINEAR, SINGLE_OUTPUT, X, 0.0, "classification=False"),
    ],
)
def test_invalid_target_raises_user_error(model, variables, x, target, message):
    with pytest.raises(dj.UserError, match=message):
        dj.explain(model, variables, x, target=target)


@pytest.mark.parametrize(
    ("apply_fn", "message"),
    [
        (lambda v, x: ((x, x), {}), r"tuple with the entries \[0\], \[1\].*output argument"),
        (lambda v, x: ({"logits": x}, {}), r"dict with the entries \['logits'\]"),
        (lambda v, x: x, r"pair \(outputs, state\)"),
        (lambda v, x: (x.sum(), {}), "one row per example"),
    ],
)
def test_invalid_outputs_raise_user_error(apply_fn, message):
    with pytest.raises(dj.UserError, match=message):
        dj.predict(LINEAR._replace(apply=apply_fn), VARIABLES, X)


def test_declared_model_rejects_other_shapes_and_features():
    model = attach_declaration(LINEAR, Declaration((2,), (), ("age", "dose")))
    for x in (np.zeros((4, 3)), dj.Dataset.from_arrays(np.zeros((4, 3)), X[:, 0])):
        with pytest.raises(dj.UserError, match=r"shape \(2,\), got .* \(3,\)"):
            dj.predict(model, SINGLE_OUTPUT, x)
    data = dataclasses.replace(dj.Dataset.from_arrays(X, X[:, 0]), features=("dose", "age"))
    with pytest.raises(dj.UserError, match="features are age, dose"):
        dj.predict(model, SINGLE_OUTPUT, data)


def test_fewer_class_names_than_outputs_require_a_declaration():
    data = dj.Dataset.from_arrays(X, ["bee", "cow", "cow", "cow"])
    with pytest.raises(dj.UserError, match=r"2 class names \(bee, cow\).* 3 outputs.*classes"):
        inference.prepare_model(LINEAR, VARIABLES, data)
    model = attach_declaration(LINEAR, Declaration((2,), ("ant", "bee", "cow")))
    aligned, _ = inference.align_classes(model, VARIABLES, data, None)
    assert aligned.labels.tolist() == [1, 2, 2, 2]
    assert inference.prepare_model(model, VARIABLES, aligned) == LINEAR


@pytest.mark.parametrize(
    ("first", "second", "classes", "expected"),
    [
        ([0, 1, 2, 2], [0, 1, 1, 0], "012", [0, 1, 1, 0]),
        ([0, 0, 0, 0], [0, 1, 1, 0], "012", [0, 1, 1, 0]),
        (list("abcc"), list("bccb"), "abc", [1, 2, 2, 1]),
        (list("abcc"), [0, 1, 1, 0], "abc", [0, 1, 1, 0]),
    ],
)
def test_align_classes_indexes_the_outputs(first, second, classes, expected):
    datasets = (dj.Dataset.from_arrays(X, y) for y in (first, second))
    data, other = inference.align_classes(LINEAR, VARIABLES, *datasets)
    assert data.classes == other.classes == tuple(classes)
    assert other.labels.tolist() == expected


@pytest.mark.parametrize("second", [list("abdd"), [0.5] * 4])
def test_align_classes_rejects_incompatible_labels(second):
    datasets = (dj.Dataset.from_arrays(X, y) for y in (list("abcc"), second))
    with pytest.raises(dj.UserError, match="same classes"):
        inference.align_classes(LINEAR, VARIABLES, *datasets)


def test_evaluate_scores_declared_classes_and_differing_integer_labels():
    x, classes = np.abs(X), ["ant", "bee", "cow"]  # The last output is always the largest.
    named = dj.Dataset.from_arrays(x, ["bee", "cow", "cow", "cow"], classes=classes)
    assert dj.evaluate(LINEAR, VARIABLES, named, max_examples=0)["in_domain"]["accuracy"] == 0.75
    datasets = (dj.Dataset.from_arrays(x, y) for y in ([0, 1, 2, 2], [0, 1, 1, 0]))
    results = dj.evaluate(LINEAR, VARIABLES, *datasets, max_examples=0)
    assert (results["in_domain"]["accuracy"], results["out_of_domain"]["accuracy"]) == (0.5, 0)
