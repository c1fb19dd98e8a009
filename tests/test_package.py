import ast
import doctest
import importlib
import pkgutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import dre_jax as dj

ROOT = Path(dj.__file__).parent
LAYERS = [
    "core tasks checks",
    "augmentation explainers methods metrics",
    "runtime",
    "models data",
    "inference",
    "training evaluation frozen",
    "diet",
    "report",
    "app",
    "main",
]
PURE_MODULES = ("training/step.py", "diet/steps.py")
IMPURE_LIBRARIES = ("flax", "etils", "pathlib", "os", "ml_collections")
LAYER_INDEX = {name: rank for rank, names in enumerate(LAYERS) for name in names.split()}
SOURCES = [
    path
    for path in ROOT.rglob("*.py")
    if path.relative_to(ROOT).parts[0] not in ("__init__.py", "configs")
]
LIBRARY_OWNERS = {"grain": "data", "orbax": "runtime", "ml_collections": "app"}


def list_imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_to_same_or_lower_layers():
    for path in SOURCES:
        package_name = path.relative_to(ROOT).parts[0].removesuffix(".py")
        for name in list_imports(path):
            package, _, inner = name.partition(".")
            if package == "dre_jax" and inner:
                assert LAYER_INDEX[inner.split(".")[0]] <= LAYER_INDEX[package_name], (path, name)
            assert LIBRARY_OWNERS.get(package, package_name) == package_name, (path, name)
            if LAYER_INDEX[package_name] <= 1 or path.relative_to(ROOT).as_posix() in PURE_MODULES:
                assert package not in IMPURE_LIBRARIES, (path, name)
            assert not name.startswith(("jax._src", "jax.core")), (path, name)


def test_import_starts_no_backend_and_changes_no_config():
    script = """
import jax
before = dict(jax.config.values)
import dre_jax as dj
[getattr(dj, name) for name in dj.__all__]
assert {name: jax.config.values[name] for name in before} == before
jax.config.update("jax_num_cpu_devices", 3)  # Raises once a backend has started.
assert jax.device_count() == 3
"""
    subprocess.run([sys.executable, "-c", script, "--no-such-flag"], check=True)


def test_help_does_not_import_jax():
    script = (
        "import sys, dre_jax.main as m; m._make_parser().format_help(); "
        "assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    "name",
    [
        m.name
        for m in pkgutil.walk_packages([str(ROOT)], "dre_jax.")
        if ">>>" in Path(importlib.util.find_spec(m.name).origin).read_text()
    ],
)
@pytest.mark.slow
def test_docstring_examples_run(name):
    names = {"dj": dj, "jax": jax, "jnp": jax.numpy, "np": np}
    outcome = doctest.testmod(importlib.import_module(name), extraglobs=names)
    assert outcome.attempted and not outcome.failed
