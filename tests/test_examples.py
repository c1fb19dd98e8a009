"""Tests of the notebooks and the launch scripts."""

import re
import shlex
import subprocess
from pathlib import Path

import nbclient
import nbformat
import pytest

ROOT = Path(__file__).parents[1]
FLAG_WITH_SHELL_SYNTAX = "--config.data.test_domain=N. America; $(date)"
POD_ARGUMENTS = ("pod", "zone", "--workdir=gs://bucket/run")


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("examples/*.ipynb")))
def test_notebook_runs_with_main_cell_repeated(name, monkeypatch):
    """The repeated cell fails if its first execution donated the caller's arrays."""
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    notebook = nbformat.read(ROOT / f"examples/{name}.ipynb", as_version=4)
    main_cell = next(
        cell for cell in notebook.cells if re.search(r"dj\.(fit|evaluate)\(", cell.source)
    )
    notebook.cells.append(nbformat.v4.new_code_cell(main_cell.source))
    nbclient.execute(notebook, timeout=900)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)


def run_launcher_dry(script, *arguments):
    return subprocess.run(
        ["bash", ROOT / "launch" / script, "--dry-run", *arguments], capture_output=True, text=True
    )


def parse_last_command(process):
    return shlex.split(process.stdout.splitlines()[-1])


def test_tpu_pod_quotes_arguments():
    command = parse_last_command(
        run_launcher_dry("tpu_pod.sh", *POD_ARGUMENTS, FLAG_WITH_SHELL_SYNTAX)
    )
    assert command[1:] == ["--distributed", "--workdir=gs://bucket/run", FLAG_WITH_SHELL_SYNTAX]


def test_tpu_pod_targets_all_workers():
    assert "--worker=all --command=" in run_launcher_dry("tpu_pod.sh", *POD_ARGUMENTS).stdout


def test_tpu_pod_rejects_local_workdir():
    assert run_launcher_dry("tpu_pod.sh", "pod", "zone", "--workdir=local").returncode == 2


def test_slurm_quotes_arguments():
    command = parse_last_command(run_launcher_dry("slurm.sh", FLAG_WITH_SHELL_SYNTAX))
    assert command[-2:] == [FLAG_WITH_SHELL_SYNTAX, "--distributed"]


def test_slurm_submits_sweep_as_job_array():
    assert "--array=0-3" in run_launcher_dry("slurm.sh", "sweep", "--config=terra").stdout
