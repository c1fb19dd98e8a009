"""Starts worker processes, which warm up concurrently and are timed sequentially."""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cases import BenchmarkCase
from timing import READY_MESSAGE

JAX_SCRIPT, TORCH_SCRIPT = "jax_workloads.py", "torch_workloads.py"
ALLOCATOR_TUNABLES = ":".join(
    f"glibc.malloc.{setting}"
    for setting in ("mmap_max=0", "trim_threshold=0xffffffffff", "arena_max=1", "hugetlb=1")
)
SCRIPT_ENVIRONMENTS = {
    JAX_SCRIPT: {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},  # Workers share one GPU.
    TORCH_SCRIPT: {"GLIBC_TUNABLES": ALLOCATOR_TUNABLES},
}


class WorkerTask(NamedTuple):
    python: str
    script: str
    workload: str
    settings_json: str
    repeats: int


class BenchmarkRunner:
    """Measures each distinct task once. A failed or timed-out task has an empty measurement."""

    def __init__(
        self, peer_python: str, repeats: int, timeout_seconds: float, scratch_directory: Path
    ) -> None:
        self.peer_python = peer_python
        self.repeats = repeats
        self.scratch_directory = scratch_directory
        self.deadline = time.monotonic() + timeout_seconds
        self.measurements: dict[WorkerTask, dict] = {}

    def _start_worker(self, task: WorkerTask) -> subprocess.Popen:
        script = Path(__file__).with_name(task.script)
        command = [task.python, script, task.workload, task.settings_json, str(task.repeats)]
        # `timeout` also kills the worker's subprocesses. It treats a duration of 0 as unlimited.
        remaining_seconds = max(self.deadline - time.monotonic(), 0.001)
        if math.isfinite(remaining_seconds):
            command = ["timeout", "--signal=KILL", f"{remaining_seconds:.3f}", *command]
        directories = {
            # An empty cache makes the warm-up call compile.
            "DRE_CACHE": tempfile.mkdtemp(dir=self.scratch_directory),
            "FRAME_DIRECTORY": str(self.scratch_directory / "frames"),
        }
        return subprocess.Popen(
            command,
            env={**os.environ, **SCRIPT_ENVIRONMENTS[task.script], **directories},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def _measure_tasks(self, tasks: Sequence[WorkerTask]) -> list[dict]:
        pending_tasks = [task for task in dict.fromkeys(tasks) if task not in self.measurements]
        workers = {task: self._start_worker(task) for task in pending_tasks}
        for worker in workers.values():
            next((line for line in worker.stdout if line.strip() == READY_MESSAGE), None)
        for task, worker in workers.items():
            output, _ = worker.communicate("\n")
            self.measurements[task] = (
                {} if worker.returncode else json.loads(output.splitlines()[-1])
            )
        return [self.measurements[task] for task in tasks]

    def _make_task(
        self, python: str, script: str, case: BenchmarkCase, overrides: dict
    ) -> WorkerTask:
        settings = {**case.settings, "profile": bool(case.flop_ratio), **overrides}
        settings = {key: value for key, value in settings.items() if value is not None}
        repeats = case.repeats or self.repeats
        return WorkerTask(python, script, case.workload, json.dumps(settings), repeats)

    def compare_cases(self, cases: Sequence[BenchmarkCase]) -> list[tuple[dict, dict]]:
        """Returns the JAX and the PyTorch measurement of each case."""
        jax_results = self._measure_tasks(
            [self._make_task(sys.executable, JAX_SCRIPT, case, {}) for case in cases]
        )
        torch_tasks = [
            self._make_task(
                self.peer_python,
                TORCH_SCRIPT,
                case,
                case.peer_overrides | jax_result.get("peer_overrides", {}),
            )
            for case, jax_result in zip(cases, jax_results, strict=True)
        ]
        return list(zip(jax_results, self._measure_tasks(torch_tasks), strict=True))
