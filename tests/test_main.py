import errno

import pytest
from helpers import (
    run_cli,
)

from dre_jax import main


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--config=tera", "one of: celeba, chest_xray, demo"),
        ("--config=demo:ermm", "Choose from: erm, irm"),
        ("trian --config=demo", "Unknown command"),
        ("--config=demo --config.train.step=3", "Did you mean train.steps"),
        ("--config=demo --config.train.steps=many", "must be an integer"),
        ("--config=demo --config.train.learning_rate=nan", "finite"),
        ("--config=demo --config.data.test_domain=moon", "Choose from: forest, marsh"),
        ("--config=demo --config.model.name=alexnet", "Choose from: resnet18"),
        ("--config=demo --config.train.precision=half", "float32, bfloat16"),
        ("--config=demo --config.eval.layer=layer9", "Choose from: layer1"),
        ("--config=images", "data.root is required"),
        ("--config=terra --config.data.root=nowhere", "does not exist"),
        ("explain --workdir=nowhere --out=o x", "not a run directory"),
        ("table nowhere", "holds no runs"),
    ],
)
def test_invalid_arguments_give_one_line_before_training(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    output = run_cli(*arguments.split(), status=2)
    assert message in output and output.count("\n") == 1 and not list(tmp_path.iterdir())


def test_resource_errors_have_messages():
    assert "Free some space" in main.format_user_error(
        OSError(errno.ENOSPC, "No space left on device")
    )
    assert "micro_batches" in main.format_user_error(
        RuntimeError("RESOURCE_EXHAUSTED: Out of memory")
    )
    assert main.format_user_error(KeyError("a bug")) is None
