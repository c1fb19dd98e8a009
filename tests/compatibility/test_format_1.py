"""Run directories of format 1 open and resume. Never regenerate the files in `format_1/`.

Commit 17c933c wrote them, with the arguments in `commands.json`. Each `interrupted/` run is its
`finished/` sibling, stopped at a checkpoint. `expected.npz` holds inputs, the outputs of the
finished model, and the rows of its split.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY_DEMO, read_log, read_results, run_cli

import dre_jax as dj

FIXTURES = Path(__file__).with_name("format_1")
COMMANDS = json.loads((FIXTURES / "commands.json").read_text())


@pytest.fixture
def copy_fixture(tmp_path, monkeypatch):
    shutil.copytree(FIXTURES / "inputs", tmp_path / "inputs")
    monkeypatch.chdir(tmp_path)
    return lambda name: shutil.copytree(FIXTURES / name, tmp_path / name)


def list_finished_runs(kind):
    """Returns the run directories of a fixture, relative to its `finished/` directory."""
    root = FIXTURES / kind / "finished"
    runs = [path.parent.relative_to(root) for path in root.rglob("expected.npz")]
    assert runs
    return runs


def assert_outputs_match(actual_run, expected_run, tolerance):
    expected = np.load(expected_run / "expected.npz")
    outputs = dj.predict(*dj.load(actual_run), expected["x"])
    np.testing.assert_allclose(outputs, expected["outputs"], rtol=tolerance, atol=tolerance)


def assert_logs_match(actual_run, expected_run):
    """Compares the keys that format 1 logged; later versions may log more."""
    for path in expected_run.rglob("metrics.jsonl"):
        actual_log = read_log(actual_run / path.parent.relative_to(expected_run))
        for actual, expected in zip(actual_log, read_log(path.parent), strict=True):
            shared = {key: actual[key] for key in expected}
            assert shared == pytest.approx(expected, rel=1e-3, abs=1e-4)


def assert_task_scores_match(actual_run, expected_run):
    for split in ("in_domain", "out_of_domain"):
        actual, expected = (read_results(run)[split] for run in (actual_run, expected_run))
        for key in ("count", "accuracy" if "accuracy" in expected else "mae"):
            assert actual[key] == pytest.approx(expected[key], rel=1e-3)


@pytest.mark.parametrize("kind", COMMANDS)
def test_finished_run_loads_with_stored_outputs(kind):
    for run in list_finished_runs(kind):
        run_directory = FIXTURES / kind / "finished" / run
        assert_outputs_match(run_directory, run_directory, 1e-5)


@pytest.mark.parametrize("kind", COMMANDS)
def test_finished_run_is_not_retrained(kind, copy_fixture):
    assert "is finished" in run_cli(
        *COMMANDS[kind], f"--workdir={copy_fixture(f'{kind}/finished')}"
    )


@pytest.mark.parametrize("kind", COMMANDS)
@pytest.mark.slow
def test_interrupted_run_resumes_to_stored_outputs(kind, copy_fixture):
    resumed = copy_fixture(f"{kind}/interrupted")
    run_cli(*COMMANDS[kind], f"--workdir={resumed}")
    for run in list_finished_runs(kind):
        expected_run = FIXTURES / kind / "finished" / run
        assert_outputs_match(resumed / run, expected_run, 1e-3)
        assert_logs_match(resumed / run, expected_run)
        assert_task_scores_match(resumed / run, expected_run)


@pytest.mark.parametrize("kind", ["table", "grid", "images"])
def test_evaluate_reproduces_stored_split_and_scaling(kind, copy_fixture):
    run = copy_fixture(f"{kind}/finished")
    data_root = next(flag for flag in COMMANDS[kind] if "data.root" in flag)
    run_cli("evaluate", f"--workdir={run}", "--out=evaluation", data_root)
    assert_task_scores_match(Path("evaluation"), run)


def test_run_in_default_directory_is_found_after_migration(copy_fixture):
    config = json.loads((FIXTURES / "table/finished/config.json").read_text())
    run = Path(f"runs/table-dre-{config['data']['test_domain']}-seed0")
    run.parent.mkdir()
    copy_fixture("table/interrupted").rename(run)
    run_cli(*COMMANDS["table"])
    assert_task_scores_match(run, FIXTURES / "table/finished")
    assert json.loads((run / "config.json").read_text())["format"] == 2
    assert "is finished" in run_cli(*COMMANDS["table"])
    output = run_cli(*COMMANDS["table"], "--config.data.protocol=stratified", status=2)
    assert "data.protocol was 'published'" in output


@pytest.mark.slow
def test_interrupted_fit_resumes_to_stored_log(copy_fixture):
    workdir = copy_fixture("python_fit/interrupted")
    dj.fit(
        *dj.models.small_cnn(num_classes=6, width=2, depth=2),
        dj.data.scenes(10, 16),
        dj.dre(sparsity=1.0),
        steps=6,
        eval_every=2,
        batch_per_domain=4,
        learning_rate=0.01,
        progress=False,
        workdir=workdir,
    )
    assert_logs_match(workdir, FIXTURES / "python_fit/finished")


def test_run_without_loop_settings_loads_and_extends(copy_fixture):
    run = copy_fixture("scenes/finished")
    scenes = dj.data.scenes(20, 16)
    outputs = dj.predict(*dj.load(run), scenes[scenes.domains == 3])
    np.testing.assert_allclose(outputs, np.load(run / "expected_logits.npy"), atol=1e-5)
    run_cli("--config=demo:erm", f"--workdir={run}", **{**TINY_DEMO, "train.steps": 6})
    assert [record["step"] for record in read_log(run)] == [2, 2, 4, 4, 6, 6]


def test_later_format_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"format": 99}')
    with pytest.raises(dj.UserError, match="Upgrade dre-jax"):
        dj.load(tmp_path)
