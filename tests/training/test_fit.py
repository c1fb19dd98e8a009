import dataclasses
import os
import signal
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import make_image_batch, make_tiny_cnn, read_log

import dre_jax as dj
from dre_jax.core.errors import TrainingInterrupted
from dre_jax.training import chunks, linear_probe, selection
from dre_jax.training.optimizers import make_optimizer

DATA = dj.data.scenes(20, 16)


def fit(method=None, data=DATA, **options):
    options = {
        "steps": 24,
        "eval_every": 8,
        "batch_per_domain": 4,
        "learning_rate": 0.01,
        "progress": False,
        **options,
    }
    return dj.fit(*make_tiny_cnn(), data, method, **options)


def assert_trees_equal(first, second):
    jax.tree.map(np.testing.assert_array_equal, first, second)


def send_sigterm_at_step(monkeypatch, sigterm_step):
    check_finite, pending = chunks.check_finite, {sigterm_step}

    def check_then_signal(values, step):
        check_finite(values, step)
        if step in pending:
            pending.clear()
            os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(chunks, "check_finite", check_then_signal)


@pytest.mark.parametrize("sigterm_step", [3, 4])
def test_sigterm_in_last_chunk_saves_and_stops(tmp_path, monkeypatch, sigterm_step):
    send_sigterm_at_step(monkeypatch, sigterm_step)
    with pytest.raises(TrainingInterrupted):
        fit(workdir=tmp_path, steps=4)
    assert (tmp_path / "checkpoints/4").is_dir()


def test_sigterm_during_last_validation_is_not_dropped(tmp_path, monkeypatch):
    validate_model = selection.validate_model

    def signal_then_validate(*arguments):
        os.kill(os.getpid(), signal.SIGTERM)
        return validate_model(*arguments)

    monkeypatch.setattr(selection, "validate_model", signal_then_validate)
    with pytest.raises(TrainingInterrupted):
        fit(workdir=tmp_path, steps=4)


def test_workdir_of_another_model_is_refused(tmp_path):
    fit(workdir=tmp_path, steps=2)
    model, variables = dj.models.small_cnn(num_classes=6, width=4, depth=3, seed=1)
    with pytest.raises(dj.UserError, match="model was"):
        dj.fit(model, variables, DATA, workdir=tmp_path, batch_per_domain=4, learning_rate=0.01)


def test_workdir_with_foreign_log_is_refused(tmp_path):
    (tmp_path / "metrics.jsonl").write_text("mine")
    with pytest.raises(dj.UserError, match="not written by dre-jax"):
        fit(workdir=tmp_path)
    assert (tmp_path / "metrics.jsonl").read_text() == "mine"


@pytest.mark.parametrize("name", ["loop.json", "metrics.jsonl", "checkpoints/2/state/_METADATA"])
def test_corrupt_file_is_named(tmp_path, name):
    fit(workdir=tmp_path, steps=2)
    (tmp_path / name).write_text('{"step\n')
    with pytest.raises(dj.UserError, match=f"{name.split('/')[0]}.* is corrupt"):
        fit(workdir=tmp_path, steps=4)


def test_resumed_run_matches_uninterrupted_run(tmp_path, monkeypatch):
    uninterrupted = fit(workdir=tmp_path / "uninterrupted", average_from=3, head_steps=2)
    send_sigterm_at_step(monkeypatch, 10)
    with pytest.raises(TrainingInterrupted, match="step 10"):
        fit(workdir=tmp_path / "resumed", average_from=3, head_steps=2)
    with (tmp_path / "resumed/metrics.jsonl").open("a") as file:
        file.write('{"step": 16, "loss": 9}\n{"step": 2')
    assert_trees_equal(
        fit(workdir=tmp_path / "resumed", average_from=3, head_steps=2).variables,
        uninterrupted.variables,
    )
    assert read_log(tmp_path / "resumed") == read_log(tmp_path / "uninterrupted")


def test_workdir_of_another_run_is_refused(tmp_path):
    fit(workdir=tmp_path, steps=2)
    for changes, cause in [
        ({"method": dj.erm()}, "method was 'dre', now 'erm'"),
        ({"method": dj.dre(sparsity=2.0)}, "method.sparsity was 0.5, now 2.0"),
        ({"method": dj.dre(distance="kl")}, "method.distance was 'l1', now 'kl'"),
        ({"method": dj.dre(dj.input_gradient())}, "method.explainer was 'None', now 'input_gr"),
        ({"data": dataclasses.replace(DATA, read=lambda rows: 0 * DATA.read(rows))}, "examples"),
        ({"steps": 1}, "steps must be at least 2"),
        ({"learning_rate": 0.1}, "learning_rate was 0.01"),
        ({"micro_batches": 2}, "micro_batches was 1, now 2"),
        ({"data": DATA[1:]}, "data was"),
    ]:
        with pytest.raises(dj.UserError, match=cause):
            fit(workdir=tmp_path, **changes)
    assert fit(workdir=tmp_path, steps=3).history[-1]["step"] == 3


def test_best_step_is_selected_and_inputs_are_not_donated():
    run = fit(dj.erm(), learning_rate=0.3, eval_every=2)
    scores = {
        record["step"]: record["validation_accuracy"]
        for record in run.history
        if "validation_accuracy" in record
    }
    assert run.step == max(scores, key=lambda step: (scores[step], step))
    assert_trees_equal(
        fit(dj.erm(), learning_rate=0.3, eval_every=2, steps=run.step).variables, run.variables
    )


def test_explaining_during_training_changes_no_weight(monkeypatch):
    plain, validate = fit(), selection.validate_model

    def explain_then_validate(model, variables, data, options):
        dj.explain(model, variables, data, dj.smooth_grad(2))
        return validate(model, variables, data, options)

    monkeypatch.setattr(selection, "validate_model", explain_then_validate)
    assert_trees_equal(fit().variables, plain.variables)


def test_restyle_applies_only_to_images():
    def compute_loss(data, restyle):
        return fit(dj.erm(), data, steps=1, restyle=restyle).history[0]["loss"]

    patches = dataclasses.replace(DATA, features=("rain", "slope", "soil"))
    assert compute_loss(DATA, 1.0) != compute_loss(DATA, 0.0) == compute_loss(patches, 1.0)
    with pytest.raises(dj.UserError, match=r"in \[0, 1\], got 50"):
        compute_loss(DATA, 50)


def test_second_seed_reuses_compiled_step():
    traces = []
    traced_method = dj.Method(lambda *arguments: (traces.append(1), dj.erm().loss(*arguments))[1])
    fit(traced_method), fit(traced_method, seed=1)
    assert len(traces) == 1


def test_divergence_names_term_and_keeps_checkpoint(tmp_path):
    def loss(model, variables, batch, state, step, key):
        value, aux = dj.erm().loss(model, variables, batch, state, step, key)
        penalty = jnp.where(step == 12, jnp.nan, 0)
        return value + penalty, aux._replace(terms={**aux.terms, "penalty": penalty})

    with pytest.raises(dj.UserError, match="step 13: penalty is not finite"):
        fit(dj.Method(loss), workdir=tmp_path)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["8"]


def test_head_warm_up_trains_only_head():
    start, frozen = make_tiny_cnn()[1]["params"], make_optimizer(0.0)
    run = fit(dj.erm(), optimizer=frozen, steps=1, head_steps=30, head_learning_rate=0.05)
    warmed_params = run.variables["params"]
    assert_trees_equal({**warmed_params, "fc": 0}, {**start, "fc": 0})
    assert run.history[0]["loss"] < fit(dj.erm(), optimizer=frozen, steps=1).history[0]["loss"]


@pytest.mark.slow
def test_head_warm_up_computes_no_backbone_gradient():
    model, variables = make_tiny_cnn()
    batches = jax.tree.map(lambda a: np.stack([a] * chunks.CHUNK_SIZE), make_image_batch(side=16))

    def count_flops(optimizer):
        program = chunks.make_chunk_program("mesh", model, dj.erm(), optimizer)
        state = dj.init_state(variables, dj.erm(), optimizer, 3)
        compiled = program.run.lower(state, batches, jax.random.key(0), 1).compile()
        return compiled.cost_analysis()["flops"]

    head_optimizer = linear_probe.make_head_optimizer(model, variables, 0.01)
    assert count_flops(head_optimizer) < 0.5 * count_flops(make_optimizer(0.01))


def test_head_warm_up_requires_head():
    model, variables = make_tiny_cnn()
    with pytest.raises(dj.UserError, match="got head=None"):
        dj.fit(model._replace(head=None), variables, DATA, head_steps=1, progress=False)


def test_domain_smaller_than_batch_trains():
    assert fit(data=DATA[np.r_[0:2, 20:80]], batch_per_domain=4).step > 0


def test_mismatched_output_size_is_refused():
    with pytest.raises(dj.UserError, match="7 classes, but the model 6 outputs"):
        fit(data=dataclasses.replace(DATA, classes=tuple("abcdefg")))
    with pytest.raises(dj.UserError, match="must have an integer dtype"):
        fit(data=dj.Dataset.from_arrays(DATA.inputs(), DATA.labels.astype(float)))


@pytest.mark.slow
def test_four_devices():
    environment = {
        **os.environ,
        "JAX_NUM_CPU_DEVICES": "4",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    subprocess.run(
        [sys.executable, Path(__file__).with_name("check_four_devices.py")],
        env=environment,
        check=True,
    )
