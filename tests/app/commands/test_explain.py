import csv

import numpy as np
import pandas as pd
import pytest
from helpers import (
    make_image,
    run_cli,
)
from PIL import Image

import dre_jax as dj
from dre_jax.app.commands.explain import write_explanations
from dre_jax.app.explanations import images
from dre_jax.app.runs import open_run
from dre_jax.core import batch_size


def test_explain_writes_escaped_predictions_and_maps(run, tmp_path, monkeypatch):
    monkeypatch.setattr(
        batch_size, "estimate_batch_size", lambda shape: 4
    )  # Several batches are in flight.
    for directory in ("x", "y"):
        (tmp_path / "in" / directory).mkdir(parents=True)
        make_image(0, (60, 30)).save(tmp_path / "in" / directory / "same.png")
    (tmp_path / "in/broken.jpg").touch()
    run_cli(
        "explain",
        f"--workdir={run}",
        f"--out={tmp_path / 'out'}",
        tmp_path / "in",
        run.parent / "images/a",
    )
    rows = list(csv.DictReader((tmp_path / "out/predictions.csv").open()))
    assert (
        len(rows) == 18 and rows[0]["problem"] == "unreadable" and rows[1]["map"] != rows[2]["map"]
    )
    assert not any(cell.startswith("=") for row in rows for cell in [*row, *row.values()])
    assert Image.open(tmp_path / "out" / rows[1]["overlay"]).size == (60, 30)
    same = dj.data.read_images(run.parent / "images/a", 16)
    indices = [list(same.names).index(row["path"]) for row in rows[3:]]
    np.testing.assert_allclose(
        [np.load(tmp_path / "out" / row["map"]) for row in rows[3:]],
        dj.explain(*dj.load(run), same)[indices],
        atol=1e-5,
    )
    assert "already holds" in run_cli(
        "explain", f"--workdir={run}", f"--out={tmp_path / 'out'}", tmp_path / "in", status=2
    )


@pytest.mark.parametrize(("method", "target"), [("dre", "sick"), ("dre", "cost"), ("diet", "cost")])
@pytest.mark.slow
def test_table_attributions_use_column_names(tmp_path, method, target):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "site": list("abc") * 60,
            "dose": rng.normal(50, 9, 180),
            "=noise": rng.random(180),
            "ward": list("xy") * 90,
        }
    )
    frame.assign(
        **{
            target: np.where(frame.dose > 50, "yes", "no")
            if target == "sick"
            else 1000 * frame.dose
        }
    ).to_csv(tmp_path / "t.csv", index=False)
    settings = {
        "data.root": tmp_path / "t.csv",
        "data.target": target,
        "data.domain_column": "site",
        "train.steps": 200,
        "diet.rounds": 1,
        "eval.max_examples": 0,
    }
    run_cli(f"--config=table:{method}", f"--workdir={tmp_path / 'run'}", **settings)
    run_cli(
        "explain", f"--workdir={tmp_path / 'run'}", f"--out={tmp_path / 'out'}", tmp_path / "t.csv"
    )
    actual, kind = (
        pd.read_csv(tmp_path / "out/predictions.csv"),
        "mask" if method == "diet" else "attribution",
    )
    assert (
        actual[f"{kind}(dose)"].abs().mean() > 3 * actual[f"{kind}(=noise)"].abs().mean()
        and f"{kind}(ward=x)" in actual
    )
    if target == "sick":
        assert np.mean((actual.prediction == "yes") == (frame.dose > 50)) > 0.9
    else:
        assert np.abs(actual.prediction - 1000 * frame.dose).mean() < 1500


@pytest.mark.parametrize("name", ["list.csv.gz", "list.xlsx"])
def test_manifest_in_any_table_format_lists_images(run, tmp_path, name):
    make_image(0).save(tmp_path / "a.png")
    frame = pd.DataFrame({"path": ["a.png"]})
    (frame.to_excel if name.endswith("xlsx") else frame.to_csv)(tmp_path / name, index=False)
    run_cli("explain", f"--workdir={run}", f"--out={tmp_path / 'out'}", tmp_path / name)
    assert pd.read_csv(tmp_path / "out/predictions.csv").path.tolist() == [str(tmp_path / "a.png")]


def test_interrupted_explain_continues(run, tmp_path, monkeypatch):
    monkeypatch.setattr(batch_size, "estimate_batch_size", lambda shape: 4)
    predict_and_explain, calls = images.predict_and_explain, []

    def interrupt_third_batch(*arguments):
        calls.append(len(arguments[2]))
        if len(calls) == 3:
            raise KeyboardInterrupt
        return predict_and_explain(*arguments)

    def explain(name, status=0):
        inputs = run.parent / "images/a"
        run_cli("explain", f"--workdir={run}", f"--out={tmp_path / name}", inputs, status=status)
        return tmp_path / name / "predictions.csv"

    expected = explain("uninterrupted").read_text()
    monkeypatch.setattr(images, "predict_and_explain", interrupt_third_batch)
    explain("resumed", status=130)
    assert explain("resumed").read_text() == expected
    assert sum(calls[3:]) == 15 - 4


@pytest.mark.parametrize(
    ("stored", "expected_levels"),
    [
        ({"schema": {"intensity_range": [0, 25500]}}, [2, 36]),
        ({"schema": {}}, [15, 224]),
        ({}, [240, 224]),
    ],
)
def test_explain_applies_stored_intensity_scale(
    run, tmp_path, monkeypatch, stored, expected_levels
):
    for index, value in enumerate([240, 3600]):
        Image.fromarray(np.full((16, 16), value, np.uint16)).save(tmp_path / f"{index}.png")
    opened, levels = open_run(run), []
    dataset = {key: value for key, value in opened.dataset.items() if key != "schema"} | stored

    def record_levels(run, model, x, batch_size):
        levels.extend(x[:, 0, 0, 0].tolist())
        return [{} for _ in x], np.zeros((len(x), 2, 2), np.float32)

    monkeypatch.setattr(images, "predict_and_explain", record_levels)
    write_explanations(opened._replace(dataset=dataset), [tmp_path], tmp_path / "out")
    assert levels == expected_levels
    assert images.list_image_paths([tmp_path]) == [tmp_path / "0.png", tmp_path / "1.png"]
