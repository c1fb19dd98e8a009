"""Real processes: killed, terminated, and joined over loopback."""

import os
import shutil
import socket
import time

import numpy as np
import pytest
from helpers import (
    TINY,
    TINY_DEMO,
    TINY_DIET,
    load_flat_weights,
    read_log,
    read_results,
    run_cli,
    start_cli,
    wait_for_exit,
)

from dre_jax.methods import METHODS

LONG = {**TINY_DEMO, **TINY_DIET, "train.steps": 60, "train.eval_every": 4}
KILLS = int(os.environ.get("DRE_TEST_KILLS", 1))


def wait_until(process, condition):
    while not condition():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.01)


def count_log_records(directory):
    logs = (directory / stage / "metrics.jsonl" for stage in ("", "diet"))
    return sum(path.read_bytes().count(b"\n") for path in logs if path.exists())


def assert_same_run(first, second):
    np.testing.assert_array_equal(load_flat_weights(first), load_flat_weights(second))
    for path in first.rglob("metrics.jsonl"):
        assert read_log(path.parent) == read_log(second / path.parent.relative_to(first))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["dre", "diet"])
def test_resume_after_sigkill_matches_uninterrupted_run(tmp_path, method):
    command, uninterrupted, resumed = (
        f"--config=demo:{method}",
        tmp_path / "uninterrupted",
        tmp_path / "resumed",
    )
    run_cli(command, f"--workdir={uninterrupted}", **LONG)
    rng, total = np.random.default_rng(0), count_log_records(uninterrupted)
    # Each kill comes a random time after the logs reach a random length, so saves are hit too.
    for length in np.sort(rng.integers(total - 10 if method == "diet" else 1, total, KILLS)):
        process = start_cli(command, f"--workdir={resumed}", **LONG)
        while not process.stdout.readline().startswith(f"{method}:"):
            assert process.poll() is None
        wait_until(process, lambda length=length: count_log_records(resumed) >= length)
        time.sleep(rng.uniform(0, 0.1))
        process.kill()
        wait_for_exit(process, -9)
    run_cli(command, f"--workdir={resumed}", **LONG)
    assert_same_run(uninterrupted, resumed)


@pytest.mark.slow
def test_sigterm_saves_and_exits(tmp_path):
    process = start_cli(
        "--config=demo:dre",
        f"--workdir={tmp_path}",
        **{**TINY_DEMO, "train.steps": 10**6, "train.eval_every": 10**6},
    )
    wait_until(process, lambda: count_log_records(tmp_path))
    process.terminate()
    assert "Stopped and saved" in wait_for_exit(process, 143)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == [
        str(read_log(tmp_path)[-1]["step"])
    ]


@pytest.mark.slow
def test_killed_sweep_of_all_methods_resumes_to_same_table(tmp_path, shared_data):
    for path in (shared_data / "pacs").glob("*/[dg]*"):
        directory = tmp_path / "pacs" / path.parent.name / path.name
        directory.mkdir(parents=True)
        for file in sorted(path.iterdir())[:5]:
            shutil.copy(file, directory)
    settings = {
        **TINY,
        **TINY_DIET,
        "data.root": tmp_path / "pacs",
        "sweep.methods": ",".join(METHODS),
        "sweep.test_domains": "photo",
        "sweep.seeds": 0,
    }
    run_cli("sweep", "--config=pacs", f"--workdir={tmp_path / 'uninterrupted'}", **settings)
    process = start_cli("sweep", "--config=pacs", f"--workdir={tmp_path / 'resumed'}", **settings)
    wait_until(process, lambda: count_log_records(tmp_path / "resumed/vrex/photo/seed0"))
    process.kill()
    wait_for_exit(process, -9)
    assert "n/a" in run_cli("table", tmp_path / "resumed")
    assert (
        run_cli("sweep", "--config=pacs", f"--workdir={tmp_path / 'resumed'}", **settings).count(
            "is finished"
        )
        == 5
    )
    uninterrupted, resumed = (
        (tmp_path / name / "tables.txt").read_text().split("Training time")[0]
        for name in ("uninterrupted", "resumed")
    )
    assert uninterrupted == resumed
    for name in METHODS:
        assert_same_run(
            *(tmp_path / sweep / name / "photo/seed0" for sweep in ("uninterrupted", "resumed"))
        )


def start_two_hosts(*arguments, **settings):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    return [
        start_cli(
            *arguments,
            f"--coordinator={address}",
            "--num-processes=2",
            f"--process-id={n}",
            **settings,
        )
        for n in range(2)
    ]


@pytest.mark.slow
def test_two_hosts_match_one_host_and_resume_after_sigkill(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    # DiET on a DRE model, so that one run covers both loops and the evaluation.
    settings = {
        **LONG,
        "diet.base_method": "dre",
        "train.steps": 12,
        "eval.max_examples": 4,
        "eval.max_perturbed": 2,
    }
    single_host, two_hosts = tmp_path / "single_host", tmp_path / "two_hosts"
    run_cli("--config=demo:diet", f"--workdir={single_host}", **settings)
    hosts = start_two_hosts("--config=demo:diet", f"--workdir={two_hosts}", **settings)
    wait_until(
        hosts[0], lambda: any(p.name.isdigit() for p in two_hosts.glob("diet/checkpoints/*"))
    )
    for host in reversed(hosts):  # A scheduler ends the whole job when one host dies.
        host.kill()
        host.communicate()
    shutil.copytree(two_hosts, tmp_path / "moved")
    for host in start_two_hosts("--config=demo:diet", f"--workdir={two_hosts}", **settings):
        wait_for_exit(host)
    run_cli("--config=demo:diet", f"--workdir={tmp_path / 'moved'}", **settings)  # On one host now.
    for other in (two_hosts, tmp_path / "moved"):
        for stage in ("", "diet"):
            assert read_log(other / stage) == [
                pytest.approx(record, rel=2e-3, abs=1e-4)
                for record in read_log(single_host / stage)
            ]
        np.testing.assert_allclose(
            load_flat_weights(other), load_flat_weights(single_host), atol=1e-3
        )
        assert read_results(other)["out_of_domain"]["dec"] == pytest.approx(
            read_results(single_host)["out_of_domain"]["dec"], rel=0.02
        )
