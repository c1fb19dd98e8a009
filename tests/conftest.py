import os
import tempfile
from pathlib import Path

import pytest

# Set before JAX is imported, and inherited by the processes that tests start.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["DRE_CACHE"] = str(Path(tempfile.gettempdir()) / f"dre-jax-tests-{os.getuid()}")
# Compilation takes longer than the tests do.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0 --xla_cpu_opt_preset=FAST_COMPILE"
for name in [name for name in os.environ if name.startswith("SLURM_")]:
    del os.environ[name]

import jax
from hypothesis import settings

import dre_jax as dj

dj.speed_up()
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture
def shared_data():
    if not os.environ.get("DRE_TEST_DATA"):
        pytest.skip("DRE_TEST_DATA does not name the directory of real data")
    return Path(os.environ["DRE_TEST_DATA"])


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DRE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield
