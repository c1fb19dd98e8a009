import subprocess
import sys

import pytest
from helpers import run_cli

import dre_jax as dj
from dre_jax.data.registry import DATA_KINDS


def test_registry_imports_no_slow_library():
    script = "import sys, dre_jax.data.registry; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"pandas", "tensorflow_datasets", "ml_collections", "grain"}.isdisjoint(modules)


@pytest.mark.parametrize("kind", [kind for kind, spec in DATA_KINDS.items() if spec.requires_root])
def test_empty_root_is_rejected(kind):
    output = run_cli("check", f"--config={kind}", "--config.data.root=", status=2)
    assert f"data.root is required for data.kind='{kind}'" in output


@pytest.mark.parametrize("kind", sorted(DATA_KINDS.keys() - {"scenes", "custom"}))
def test_reader_reports_missing_root(kind, tmp_path):
    settings = {
        f"data.{key}": "name" for key in ("target", "datasets") if key in DATA_KINDS[kind].settings
    }
    settings["data.root"] = tmp_path / "missing_root"
    assert "missing_root" in run_cli("check", f"--config={kind}", status=2, **settings)


def test_custom_kind_requires_get_data():
    with pytest.raises(dj.UserError, match="defines get_data"):
        DATA_KINDS["custom"].read({}, None)
