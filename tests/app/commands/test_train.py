import json
import shutil
from pathlib import Path

import filelock
import numpy as np
import pytest
from helpers import (
    EXPLAINED,
    TINY,
    TINY_DEMO,
    TINY_DIET,
    UNESCAPED_NAMES,
    load_flat_weights,
    make_image,
    read_log,
    read_results,
    run_cli,
    write_image_tree,
)
from PIL import Image

import dre_jax as dj


def test_run_directory_has_documented_contents(run):
    actual = read_results(run)
    assert (actual["format"], actual["method"], set(actual["classes"])) == (
        2,
        "dre",
        set(UNESCAPED_NAMES),
    )
    assert (actual["in_domain"]["count"], actual["out_of_domain"]["count"]) == (6, 15)
    assert {"accuracy", "dec", "iauc", "dauc", "dead_maps"} <= set(actual["out_of_domain"])
    first = json.loads((run / "metrics.jsonl").read_text().splitlines()[0])
    assert {"step", "loss", "task", "consistency", "sparsity", "seconds_per_step"} <= set(first)
    assert "jax" in json.loads((run / "config.json").read_text())["versions"]
    assert next((run / "tensorboard").iterdir()).stat().st_size > 200


def test_loaded_run_reproduces_reported_accuracy(run):
    test = dj.data.split(
        dj.data.read_images(run.parent / "images", 16), "=<img src=x>"
    ).out_of_domain
    assert (
        np.mean(dj.predict(*dj.load(run), test).argmax(-1) == test.labels)
        == read_results(run)["out_of_domain"]["accuracy"]
    )


@pytest.mark.parametrize("width", [1200, 390])
@pytest.mark.slow
def test_report_renders_offline_in_browser(run, width):
    from playwright.sync_api import sync_playwright

    browser_path = (
        shutil.which("chromium")
        or shutil.which("chromium-browser")
        or shutil.which("google-chrome")
    )
    if browser_path is None:
        pytest.skip("no Chromium on the PATH")
    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
        "--no-first-run",
    ]
    with sync_playwright() as playwright:
        page, events = (
            playwright.chromium.launch(executable_path=browser_path, args=quiet).new_page(
                viewport={"width": width, "height": 800}
            ),
            [],
        )
        for kind in ("console", "pageerror", "dialog", "request"):
            page.on(kind, lambda event: events.append(getattr(event, "url", event)))
        page.goto((run / "report.html").as_uri())
        assert events == [(run / "report.html").as_uri()]
        text = page.inner_text("body")
        assert all(
            name in text
            for name in (*UNESCAPED_NAMES, "=<img src=x>", "worst case", "Integrated Gradients")
        )
        assert page.evaluate("document.scripts.length") == 0
        assert page.evaluate(
            "[...document.images].filter(i => i.naturalWidth).length == document.images.length"
        )
        assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.slow
def test_demo_compares_methods(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "runs/demo-seed0/report.html" in run_cli("--config=demo", **{**TINY_DEMO, **EXPLAINED})
    directory = tmp_path / "runs/demo-seed0"
    methods = ["erm", "dre", "dre_masked"]
    assert [read_results(directory / name)["method"] for name in methods] == methods
    assert (
        "Side by side" in (directory / "report.html").read_text()
        and Image.open(directory / "maps.png").width > 500
    )


@pytest.mark.slow
def test_diet_starts_from_base_run_and_explains_with_masks(tmp_path):
    run_cli("--config=demo:dre", f"--workdir={tmp_path / 'base'}", **TINY_DEMO)
    run_cli(
        "--config=demo:diet",
        f"--workdir={tmp_path / 'diet'}",
        **{**TINY_DEMO, **TINY_DIET, **EXPLAINED, "diet.base_run": tmp_path / "base"},
    )
    actual, opened = read_results(tmp_path / "diet")["diet"], dj.open_run(tmp_path / "diet")
    assert {"agreement", "masked_agreement", "kept", "iou"} <= set(actual) and set(
        actual["baseline_iou"]
    ) == {"input_gradient", "smooth_grad", "grad_cam"}
    np.testing.assert_array_equal(
        opened.base["params"]["fc"]["kernel"],
        dj.load(tmp_path / "base")[1]["params"]["fc"]["kernel"],
    )
    assert "round by round" in (tmp_path / "diet/report.html").read_text()
    make_image(0).save(tmp_path / "new.png")
    run_cli(
        "explain",
        f"--workdir={tmp_path / 'diet'}",
        f"--out={tmp_path / 'out'}",
        tmp_path / "new.png",
    )
    mask = np.load(next((tmp_path / "out/maps").iterdir()))
    assert mask.shape == (16, 16) and 0 <= mask.min() < mask.max() <= 1


@pytest.mark.slow
def test_config_hooks_supply_data_model_and_method(tmp_path):
    example = Path(__file__).parents[3] / "examples/own_config.py"
    run_cli(
        f"--config={example}", f"--workdir={tmp_path}", **{"train.steps": 4, "eval.max_examples": 0}
    )
    assert "confidence" in read_log(tmp_path)[0] and set(dj.load(tmp_path)[1]["params"]) == {
        "features",
        "head",
    }


@pytest.mark.slow
def test_run_directory_resumes_only_same_run(tmp_path):
    root, directory = write_image_tree(tmp_path / "images"), tmp_path / "run"

    def train(status=0, workdir=directory, **changes):
        return run_cli(
            "--config=images",
            f"--workdir={workdir}",
            status=status,
            **{**TINY, "data.root": root, **changes},
        )

    train()
    written = (directory / "results.json").stat().st_mtime_ns
    assert "is finished" in train() and "seed was 0, now 1" in train(2, seed=1)
    assert "train.steps was 4, now 2" in train(2, **{"train.steps": 2})
    with filelock.FileLock(directory / ".lock"):
        assert "Another process" in train(2)
    assert (directory / "results.json").stat().st_mtime_ns == written

    train(**{"train.steps": 8}), train(workdir=tmp_path / "long", **{"train.steps": 8})
    np.testing.assert_array_equal(
        load_flat_weights(directory), load_flat_weights(tmp_path / "long")
    )
    assert read_log(directory) == read_log(tmp_path / "long")
    make_image(99).save(root / "a/cat/0.png")
    assert "the data has changed" in train(2, **{"train.steps": 10})
