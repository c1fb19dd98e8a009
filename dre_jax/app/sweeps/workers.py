"""Distributes the jobs of a sweep over local GPUs and over the tasks of a Slurm array."""

import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from dre_jax.app.config import split_comma_list
from dre_jax.core.errors import TrainingInterrupted
from dre_jax.runtime import signals


def get_worker_rank() -> tuple[int, int]:
    """Returns the index of this worker and the number of workers."""
    env = os.environ
    task = int(env.get("SLURM_ARRAY_TASK_ID", 0)) - int(env.get("SLURM_ARRAY_TASK_MIN", 0))
    task //= int(env.get("SLURM_ARRAY_TASK_STEP", 1))
    local_rank, local_count = map(int, env.get("DRE_WORKER", "0/1").split("/"))
    task_count = int(env.get("SLURM_ARRAY_TASK_COUNT", 1))
    return task * local_count + local_rank, task_count * local_count


def list_local_gpus() -> list[str]:
    """Returns the ids of the local GPUs, without initializing them in this process."""
    if "DRE_WORKER" in os.environ or not Path("/dev/nvidiactl").exists():
        return []
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return split_comma_list(os.environ["CUDA_VISIBLE_DEVICES"])
    count = subprocess.check_output([sys.executable, "-c", "import jax; print(jax.device_count())"])
    return [str(index) for index in range(int(count))]


def run_workers(command: Sequence[str], gpus: Sequence[str]) -> int:
    """Runs `command` once for each GPU, and returns the largest exit status.

    Raises:
        TrainingInterrupted: After SIGTERM, once it has been forwarded and all workers have exited.
    """
    workers: list[subprocess.Popen] = []
    sigterm = threading.Event()

    def terminate_workers() -> None:
        sigterm.set()
        for worker in workers:
            worker.terminate()

    with signals.handle_sigterm(terminate_workers):
        try:
            for rank, gpu in enumerate(gpus):
                variables = {"CUDA_VISIBLE_DEVICES": gpu, "DRE_WORKER": f"{rank}/{len(gpus)}"}
                workers.append(subprocess.Popen(command, env=os.environ | variables))
            if sigterm.is_set():  # It arrived before the last worker started.
                terminate_workers()
            status = max(abs(worker.wait()) for worker in workers)
        except BaseException:
            terminate_workers()
            for worker in workers:
                worker.wait()
            raise
    if sigterm.is_set():
        raise TrainingInterrupted("Stopped all workers of the sweep.")
    return status
