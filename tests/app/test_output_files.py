"""No command loses a file: neither another program's, nor those of a finished run."""

import errno
import pathlib
import shutil

import pytest
from helpers import TINY_DEMO, read_results, run_cli

import dre_jax as dj
from dre_jax.training import selection


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(
            ("--config=demo:erm --workdir={out}", name)
            for name in (
                "report.html",
                "config.json",
                "results.json",
                "model.safetensors",
                "metrics.jsonl",
                "maps.png",
                "checkpoints",
            )
        ),
        ("--config=demo --workdir={out}", "report.html"),
        ("sweep --config=demo --workdir={out}", "tables.csv"),
        ("evaluate --workdir={run} --out={out}", "report.html"),
        ("evaluate --workdir={run} --out={out}", "results.json"),
        ("compare {run} --out={out}", "maps.png"),
    ],
)
def test_foreign_file_is_not_overwritten(run, tmp_path, command, name):
    content = '{"format": 1, "author": "user"}'
    (tmp_path / name).write_text(content)
    arguments = command.format(run=run, out=tmp_path).split()
    settings = TINY_DEMO if "--config" in command else {}
    assert str(tmp_path / name) in run_cli(*arguments, status=2, **settings)
    assert [path.read_text() for path in tmp_path.iterdir()] == [content]


def test_own_report_is_overwritten(run, tmp_path):
    shutil.copy(run / "report.html", tmp_path)
    run_cli("evaluate", f"--workdir={run}", f"--out={tmp_path}", **{"eval.max_examples": 0})
    assert (tmp_path / "report.html").stat().st_size < (run / "report.html").stat().st_size


def train(directory, steps, status=0, **settings):
    settings = {**TINY_DEMO, "train.steps": steps, **settings}
    return run_cli("--config=demo:erm", f"--workdir={directory}", status=status, **settings)


def test_finished_run_survives_failed_extension(tmp_path, monkeypatch):
    train(tmp_path, 4)
    before, validate_model, calls = dj.open_run(tmp_path), selection.validate_model, []

    def fail_second_validation(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise dj.UserError("failure")
        return validate_model(*arguments)

    monkeypatch.setattr(selection, "validate_model", fail_second_validation)
    train(tmp_path, 8, status=2)
    after = dj.open_run(tmp_path)
    assert (after.results, after.history) == (before.results, before.history)
    assert after.config.train.steps == 4
    train(tmp_path, 8)
    assert dj.open_run(tmp_path).history[-1]["step"] == 8
    assert (tmp_path / "results_4_steps.json").exists()


def test_full_disk_names_file_and_keeps_finished_run(tmp_path, monkeypatch):
    train(tmp_path, 4)
    model, results = (tmp_path / "model.safetensors").read_bytes(), read_results(tmp_path)
    path_type = type(dj.open_run(tmp_path).directory)

    def fail_on_report(path, content):
        if "report.html" in path.name:
            raise OSError(errno.ENOSPC, "No space left on device")
        return pathlib.Path(path).write_bytes(content)

    monkeypatch.setattr(path_type, "write_bytes", fail_on_report)
    assert f"The disk is full: {tmp_path}/report.html" in train(tmp_path, 8, status=2)
    assert (tmp_path / "model.safetensors").read_bytes() == model
    assert read_results(tmp_path) == results


def test_decaying_schedule_cannot_be_extended(tmp_path):
    train(tmp_path, 4, **{"train.schedule": "cosine"})
    assert "train.steps was 4" in train(tmp_path, 8, status=2, **{"train.schedule": "cosine"})
