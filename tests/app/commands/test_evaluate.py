import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import (
    make_patient_frame,
    read_results,
    run_cli,
    write_image_tree,
)

import dre_jax as dj


@pytest.mark.slow
def test_evaluate_reproduces_results_and_scores_new_data(run, tmp_path):
    before = (run / "results.json").read_bytes()
    run_cli("evaluate", f"--workdir={run}")
    assert (
        read_results(run / "evaluations/1") == read_results(run)
        and (run / "results.json").read_bytes() == before
    )
    shutil.copytree(run.parent / "images/=<img src=x>/=1+1", tmp_path / "new/=1+1")
    run_cli(
        "evaluate",
        f"--workdir={run}",
        f"--out={tmp_path / 'out'}",
        **{"data.root": tmp_path / "new", "eval.max_examples": 0},
    )
    new = read_results(tmp_path / "out")["out_of_domain"]
    assert (new["count"], new["accuracy"]) == (
        5,
        read_results(run)["out_of_domain"]["per_class_accuracy"]["=1+1"],
    )
    assert np.sum(new["confusion"], 1).tolist() == [0, 0, 5]
    assert "never overwritten" in run_cli("evaluate", f"--workdir={run}", f"--out={run}", status=2)


def evaluate_constant_model(directory, root, output_count, predicted_index, classes=None):
    _, variables = dj.models.resnet18(num_classes=2)
    variables["params"]["fc"] = {
        "kernel": np.zeros((512, output_count), np.float32),
        "bias": np.eye(output_count, dtype=np.float32)[predicted_index],
    }
    dj.export(directory / "w.safetensors", variables, classes or ())
    settings = {
        "data.root": root,
        "data.image_size": 32,
        "model.name": "resnet18",
        "model.weights": directory / "w.safetensors",
        "eval.max_examples": 0,
    }
    run_cli("evaluate", "--config=images", f"--out={directory / 'out'}", **settings)
    return read_results(directory / "out")


@pytest.mark.slow
def test_evaluate_scores_external_weights(tmp_path):
    results = evaluate_constant_model(
        tmp_path, write_image_tree(tmp_path / "images"), 2, 0, ["dog", "cat"]
    )
    assert results["out_of_domain"]["per_class_accuracy"] == {"dog": 1, "cat": 0}


def test_evaluate_orders_numeric_classes_by_value_and_scores_declared_test_split(tmp_path):
    root = write_image_tree(tmp_path / "images", ["a"], list(map(str, range(12))), 2)
    rows = [
        (f"a/{label}/{i}.png", label, ["train", "test"][i]) for label in range(12) for i in (0, 1)
    ]
    pd.DataFrame(rows, columns=["path", "label", "split"]).to_csv(
        root / "manifest.csv", index=False
    )
    results = evaluate_constant_model(tmp_path, root, 12, 2)
    assert results["in_domain"]["count"] == 12
    assert results["in_domain"]["per_class_accuracy"]["2"] == 1
    assert "in order: 0, 1, 2, 3" in " ".join(results["notes"])


TABLE_SETTINGS = {
    "data.target": "ill",
    "data.domain_column": "site",
    "model.width": 4,
    "train.steps": 2,
    "train.eval_every": 2,
    "eval.max_examples": 0,
}


def train_on_table(directory, frame):
    directory.mkdir(exist_ok=True)
    frame.to_csv(directory / "table.csv", index=False)
    settings = {**TABLE_SETTINGS, "data.root": directory / "table.csv"}
    run_cli("--config=table:erm", f"--workdir={directory / 'run'}", **settings)
    return directory / "run"


@pytest.fixture(scope="module")
def table_run(tmp_path_factory):
    """A run on `make_patient_frame()`, whose file no longer exists."""
    directory = tmp_path_factory.mktemp("table")
    run = train_on_table(directory, make_patient_frame())
    (directory / "table.csv").unlink()
    return run


def test_evaluate_leaves_out_trained_rows_of_another_file(table_run, tmp_path):
    frame = pd.concat([make_patient_frame(), make_patient_frame(30, seed=1)])
    frame.sample(frac=1, random_state=0).iloc[:, ::-1].to_parquet(tmp_path / "new.parquet")
    settings = {"data.root": tmp_path / "new.parquet"}
    run_cli("evaluate", f"--workdir={table_run}", f"--out={tmp_path / 'out'}", **settings)
    results = read_results(tmp_path / "out")
    assert results["data_problems"] == {"trained_on": 48}
    assert results["out_of_domain"]["count"] == 120 - 48


def test_evaluate_on_training_file_scores_test_splits(table_run, tmp_path):
    make_patient_frame().to_csv(tmp_path / "same.csv", index=False)
    settings = {"data.root": tmp_path / "same.csv"}
    output = run_cli("evaluate", f"--workdir={table_run}", f"--out={tmp_path / 'out'}", **settings)
    assert "48 of the 90 examples were trained on" in output
    assert read_results(tmp_path / "out")["in_domain"] == read_results(table_run)["in_domain"]


@pytest.mark.parametrize(
    ("replacements", "message"),
    [
        (
            {"smoker": ["Y", "N", "Y"]},
            "'smoker' has values that the training rows lack: N, Y. Known values: no, yes.",
        ),
        ({"pressure": -999}, "'pressure': -999 looks like a code"),
    ],
)
def test_explain_checks_table_against_stored_schema(table_run, tmp_path, replacements, message):
    make_patient_frame(3).assign(**replacements).to_csv(tmp_path / "new.csv", index=False)
    arguments = f"--workdir={table_run}", f"--out={tmp_path / 'out'}", tmp_path / "new.csv"
    assert message in run_cli("explain", *arguments, status=2)


def test_table_refuses_runs_of_different_data(table_run, tmp_path):
    shutil.copytree(table_run, tmp_path / "first")
    train_on_table(tmp_path / "second", make_patient_frame(seed=1))
    assert "trained on different data" in run_cli("table", tmp_path, status=2)


def test_sweep_holds_out_no_domain_with_declared_splits(tmp_path):
    frame = make_patient_frame().assign(split=["train", "train", "train", "val", "test"] * 18)
    frame.to_csv(tmp_path / "table.csv", index=False)
    settings = {**TABLE_SETTINGS, "data.root": tmp_path / "table.csv", "sweep.seeds": 0}
    run_cli("sweep", "--config=table:erm", f"--workdir={tmp_path / 'sweep'}", **settings)
    (run,) = (tmp_path / "sweep/erm").glob("*/seed0")
    assert (run.parent.name, read_results(run)["in_domain"]["count"]) == ("none", 18)
