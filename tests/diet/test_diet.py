import dataclasses
import os
import signal

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import LINEAR, read_log

import dre_jax as dj
from dre_jax import diet
from dre_jax.core.errors import TrainingInterrupted
from dre_jax.diet import distillation
from dre_jax.diet import recipe as recipes

KEY = jax.random.key(0)
RECIPE = diet.Recipe(rounds=2, upsample=2, batch_size=8, model_epochs=2, model_learning_rate=1e-3)
ERASER = diet.Eraser(jnp.full(3, 0.5), jnp.full(3, 0.2), True)
mask_step = jax.jit(diet.mask_step, static_argnums=(0, 1), donate_argnames="table")

# The class is the brightness of one block, and the model looks nowhere else.
SIGNAL = np.zeros((12, 12), bool)
SIGNAL[2:6, 6:10] = True
HEAD = np.zeros((12, 12, 3, 2), np.float32)
HEAD[SIGNAL] = [-0.15, 0.15]
HEAD[SIGNAL, 1:] *= -0.5
VARIABLES = {"params": {"head": 2 * HEAD}}
LABELS = np.arange(25) % 2
X = np.random.default_rng(0).random((25, 12, 12, 3), np.float32)
X[:, SIGNAL] = np.array([[0, 1, 1], [1, 0, 0]])[LABELS, None]
DATA = dj.Dataset.from_arrays(X, LABELS, masks=np.broadcast_to(SIGNAL, X.shape[:3]))


def optimize_rows(table, optimizer, rows, steps=3):
    return mask_step(
        LINEAR, optimizer, VARIABLES, ERASER, table, X[rows % 25], rows, KEY, 1.0, steps
    )[0]


def test_mask_step_updates_only_its_rows_and_clips():
    optimizer = optax.adam(0.6)
    table = optimize_rows(
        diet.init_masks(X.shape, 2, optimizer), optimizer, np.array([0, 1, 2]), steps=1
    )
    before = jax.tree.map(np.array, table)
    after = optimize_rows(table, optimizer, np.array([3, 4, 25]))  # Row 25 is padding.
    for old, new in zip(jax.tree.leaves(before), jax.tree.leaves(after), strict=True):
        assert np.flatnonzero((old != new).reshape(25, -1).any(-1)).tolist() == [3, 4]
    assert after.masks.min() == 0 and after.masks.max() == 1


def test_mask_step_updates_table_in_place():
    optimizer, x = optax.adam(0.1), np.zeros((8, 224, 224, 3), np.float32)
    variables = {"params": {"head": np.ones((224, 224, 3, 2), np.float32)}}

    def analyze_memory(count):
        table = jax.eval_shape(lambda: diet.init_masks((count, 224, 224, 3), 4, optimizer))
        return (
            mask_step.lower(
                LINEAR, optimizer, variables, ERASER, table, x, np.arange(8), KEY, 1.0, 1
            )
            .compile()
            .memory_analysis()
        )

    small, large = analyze_memory(100), analyze_memory(60_000)
    assert large.temp_size_in_bytes <= 1.01 * small.temp_size_in_bytes
    assert large.alias_size_in_bytes >= 3 * 60_000 * 56 * 56 * 4


@pytest.mark.slow
def test_masks_are_independent_of_batch_size():
    recipe = dataclasses.replace(RECIPE, test_steps=15)
    small, large = (
        dj.fit_masks(LINEAR, VARIABLES, X, dataclasses.replace(recipe, batch_size=n))
        for n in (2, 16)
    )
    np.testing.assert_allclose(small, large, atol=1e-3)
    recipe = dataclasses.replace(recipe, rounds=1)
    small, large = (
        dj.distill(
            LINEAR, VARIABLES, DATA, dataclasses.replace(recipe, batch_size=n), progress=False
        )
        for n in (3, 16)
    )
    assert np.mean(small.masks != large.masks) < 0.01


def test_masks_cover_pixels_that_model_uses():
    tuned = dj.distill(LINEAR, VARIABLES, DATA, RECIPE, progress=False)
    masks = dj.fit_masks(LINEAR, tuned.variables, X, tuned.recipe)
    assert (
        dj.metrics.iou(KEY, masks, DATA.read_masks(DATA.rows)).mean() > 0.8 and masks.mean() < 0.2
    )
    assert set(np.unique(tuned.masks)) == {0, 1} and tuned.masks_by_round.shape == (2, 6, 6, 6)


@pytest.mark.parametrize("schedule", ["last", "continue", "restart"])
@pytest.mark.slow
def test_authors_recipe_runs_until_convergence(schedule):
    recipe = dataclasses.replace(
        diet.authors_recipe(),
        rounds=2,
        upsample=2,
        mask_learning_rate=0.1,
        mask_epochs=40,
        test_steps=40,
        test_schedule=schedule,
    )
    tuned = dj.distill(LINEAR, VARIABLES, DATA, recipe, progress=False)
    epochs = [
        sum(name in record and record["round"] == 1 for record in tuned.history)
        for name in ("mask_loss", "model_loss")
    ]
    assert epochs[0] >= 3 and 1 <= epochs[1] < recipe.model_epochs and tuned.recipe.keep_round == 2
    masks = dj.fit_masks(LINEAR, tuned.variables, X, tuned.recipe)
    assert masks[:, SIGNAL].mean() > 3 * masks[:, ~SIGNAL].mean()


def test_convergence_criteria():
    assert recipes.have_masks_converged([1, 9, 0.996]) and not recipes.have_masks_converged(
        [1, 1, 0.99]
    )
    assert recipes.has_model_converged([np.nan, np.nan, 0.02]) and recipes.has_model_converged(
        [1, 9, 0.98]
    )
    assert not recipes.has_model_converged([1, 1, 1.01]) and not recipes.have_masks_converged(
        [np.nan, 1, 1]
    )


def test_sparsest_round_above_thresholds_is_selected():
    scores = [(0.99, 0.99, 0.5), (0.98, 0.96, 0.2), (0.99, 0.9, 0.1), (0.9, 0.99, 0.05)]
    records = [
        dict(zip(("agreement", "masked_agreement", "kept"), values, strict=True))
        for values in scores
    ]
    assert (
        max(records, key=distillation.score_round) is records[1]
        and max(records[2:], key=distillation.score_round) is records[2]
    )


@pytest.mark.parametrize("stop_at", [2, 5, 8])
@pytest.mark.slow
def test_resume_in_any_phase_matches_uninterrupted_run(tmp_path, monkeypatch, stop_at):
    def run(name):
        recipe = dataclasses.replace(RECIPE, sparsity=8.0)  # Sparse enough for two model epochs.
        return dj.distill(LINEAR, VARIABLES, DATA, recipe, workdir=tmp_path / name, progress=False)

    uninterrupted, run_batch, executed_steps = (
        run("uninterrupted"),
        distillation._DistillationLoop.run_batch,
        [],
    )

    def signal_then_run(self, state, position, *batch):
        executed_steps.append(position.step + 1)
        if position.step + 1 == stop_at:
            os.kill(os.getpid(), signal.SIGTERM)
        return run_batch(self, state, position, *batch)

    monkeypatch.setattr(distillation._DistillationLoop, "run_batch", signal_then_run)
    with pytest.raises(TrainingInterrupted):
        run("resumed")
    resumed = run("resumed")
    assert executed_steps == list(range(1, uninterrupted.history[-1]["step"] + 1))
    jax.tree.map(
        np.testing.assert_array_equal,
        (resumed.variables, resumed.masks),
        (uninterrupted.variables, uninterrupted.masks),
    )
    assert read_log(tmp_path / "resumed") == read_log(tmp_path / "uninterrupted")
