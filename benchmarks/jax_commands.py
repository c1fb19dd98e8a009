"""Workloads that run whole `dre` commands, each in a new process."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import Workload, time_call

DRE_COMMAND = [sys.executable, "-m", "dre_jax.main"]
DISCARD_OUTPUT = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def create_directory() -> Path:
    return Path(tempfile.mkdtemp(dir=os.environ["DRE_CACHE"]))


def run_command(command: list[str]) -> None:
    subprocess.run(command, check=True, **DISCARD_OUTPUT)


def make_train_argv(
    run_directory: Path, method: str, steps: int, depth: int, batch_size: int, image_size: int
) -> list[str]:
    settings = {
        "data.root": os.environ["FRAME_DIRECTORY"],
        "data.test_domain": "site3",
        "data.image_size": image_size,
        "data.batch_per_domain": batch_size // 3,
        "model.name": f"resnet{depth}",
        "model.weights": "",
        "model.batch_norm": "frozen",
        "train.steps": steps,
        "eval.max_examples": 0,
    }
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    return [*DRE_COMMAND, f"--config=pacs:{method}", *flags, f"--workdir={run_directory}"]


def build_train_command(**sizes) -> Workload:
    startup_seconds = []

    def run_training() -> dict:
        run_directory, start = create_directory(), time.perf_counter()
        log_path = run_directory / "metrics.jsonl"
        command = make_train_argv(run_directory, "dre", 20, **sizes)
        with subprocess.Popen(command, **DISCARD_OUTPUT) as process:
            while process.poll() is None and not (log_path.exists() and log_path.stat().st_size):
                time.sleep(0.05)
            first_log_seconds = time.perf_counter() - start
        first_record, second_record = map(json.loads, log_path.read_text().splitlines()[:2])
        training_seconds = first_record["step"] * first_record["seconds_per_step"]
        startup_seconds.append(first_log_seconds - training_seconds)
        help_seconds = time_call(lambda: run_command([*DRE_COMMAND, "--help"]))["seconds"]
        return {
            "seconds": second_record["seconds_per_step"],
            "compile_seconds": startup_seconds[0] - startup_seconds[-1],
            "note": f"`dre --help` took {help_seconds:.2f} s. The first step began after "
            f"{startup_seconds[0]:.1f} s with an empty compilation cache, and after "
            f"{startup_seconds[-1]:.1f} s with a warm one.",
        }

    return run_training


def build_explain_command(**sizes) -> Workload:
    run_directory = create_directory()
    run_command(make_train_argv(run_directory, "erm", 1, **sizes))
    command = [*DRE_COMMAND, "explain", f"--workdir={run_directory}", os.environ["FRAME_DIRECTORY"]]
    return lambda: run_command([*command, f"--out={create_directory()}"])
