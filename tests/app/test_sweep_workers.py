import os
import sys

import pytest

from dre_jax.app.sweeps.workers import run_workers
from dre_jax.core.errors import TrainingInterrupted

# The second worker signals the parent once both have installed their handlers.
WORKER = """
import os, pathlib, signal, sys, time
directory, gpu = pathlib.Path(sys.argv[1]), os.environ["CUDA_VISIBLE_DEVICES"]
def save_and_exit(*_):
    time.sleep(0.1)
    (directory / f"saved{gpu}").touch()
    sys.exit(143)
signal.signal(signal.SIGTERM, save_and_exit)
(directory / f"ready{gpu}").touch()
for _ in range(3000):
    if gpu == "1" and (directory / "ready0").exists():
        os.kill(int(sys.argv[2]), signal.SIGTERM)
        break
    time.sleep(0.01)
time.sleep(30)
"""


def test_sigterm_is_forwarded_and_workers_are_awaited(tmp_path):
    with pytest.raises(TrainingInterrupted):
        run_workers([sys.executable, "-c", WORKER, str(tmp_path), str(os.getpid())], ["0", "1"])
    assert sorted(path.name for path in tmp_path.glob("saved*")) == ["saved0", "saved1"]
