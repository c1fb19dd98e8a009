import json
from pathlib import Path

import pytest
from helpers import TINY, TINY_DEMO, run_cli, write_image_tree

from dre_jax.app import builders
from dre_jax.app.commands import table
from dre_jax.app.config import diff_configs
from dre_jax.app.config_request import ConfigRequest

EXAMPLE = Path(__file__).parents[3] / "examples/own_method.py"


@pytest.mark.slow
def test_sweep_continues_after_failing_job_and_runs_trials(tmp_path):
    (tmp_path / "broken.py").write_text("def get_method(config):\n    raise RuntimeError('oops')\n")
    settings = {
        **TINY_DEMO,
        "sweep.methods": f"{tmp_path / 'broken.py'},{EXAMPLE}",
        "sweep.test_domains": "new_site",
        "sweep.seeds": 0,
        "sweep.trials": 2,
    }
    output = run_cli(
        "sweep", "--config=demo", f"--workdir={tmp_path / 'sweep'}", status=1, **settings
    )
    assert "2 runs failed" in output and "Chosen hyperparameters" in output
    assert len(list(tmp_path.glob("sweep/own_method/*/*/results.json"))) == 2
    assert "| broken     | n/a" in run_cli("table", tmp_path / "sweep", "--format=markdown")
    assert {path.suffix for path in tmp_path.glob("sweep/tables.*")} == {
        ".txt",
        ".md",
        ".csv",
        ".tex",
        ".html",
    }


@pytest.mark.slow
def test_slurm_array_tasks_partition_jobs(tmp_path, monkeypatch):
    settings = {
        **TINY_DEMO,
        "sweep.methods": "erm",
        "sweep.test_domains": "new_site",
        "sweep.seeds": "0,1,2",
    }
    (
        monkeypatch.setenv("SLURM_ARRAY_TASK_MIN", "1"),
        monkeypatch.setenv("SLURM_ARRAY_TASK_COUNT", "2"),
    )
    for task, seeds in {"2": ["seed1"], "1": ["seed0", "seed1", "seed2"]}.items():
        monkeypatch.setenv("SLURM_ARRAY_TASK_ID", task)
        run_cli("sweep", "--config=demo", f"--workdir={tmp_path}", **settings)
        assert sorted(path.parent.name for path in tmp_path.rglob("results.json")) == seeds


@pytest.mark.slow
def test_table_has_row_for_each_setting(tmp_path):
    for sparsity in (0, 2):
        run_cli(
            "--config=demo:dre",
            f"--workdir={tmp_path / str(sparsity)}",
            **TINY_DEMO,
            **{"dre.sparsity": sparsity},
        )
    output = run_cli("table", tmp_path)
    assert "dre dre.sparsity=0.0" in output and "dre dre.sparsity=2.0" in output


def test_plus_methods_differ_only_in_loss_and_pairing():
    request = ConfigRequest.parse("pacs", {"dre.sparsity": "3"})
    erm, dre_plus = request.resolve("erm_plus"), request.resolve("dre_plus")
    assert diff_configs(erm, dre_plus).keys() == {"method", "data.match_labels"}
    assert (erm.train.head_steps, erm.train.average_from, erm.train.average_power) == (50, 0, 1)
    assert builders.make_method(erm) is builders.make_method(request.resolve("erm"))
    assert builders.make_method(dre_plus) is builders.make_method(request.resolve("dre"))
    other = ConfigRequest.parse("pacs", {"dre.sparsity": "0"}).resolve("dre_plus")
    names = table.name_variants([dre_plus, other, erm])
    assert names == ["dre_plus dre.sparsity=3.0", "dre_plus dre.sparsity=0.0", "erm_plus"]


@pytest.mark.parametrize(("augment", "restyle"), [(True, 0.5), (False, 0.0)])
@pytest.mark.slow
def test_restyle_is_disabled_without_augmentation(tmp_path, augment, restyle):
    settings = {**TINY, "data.root": write_image_tree(tmp_path / "images"), "data.augment": augment}
    settings |= {"train.head_steps": 0, "train.steps": 1}
    run_cli("--config=images:erm_plus", f"--workdir={tmp_path / 'run'}", **settings)
    assert json.loads((tmp_path / "run/loop.json").read_text())["restyle"] == restyle
