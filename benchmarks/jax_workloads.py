"""The dre-jax implementation of each workload."""

import os

import jax
import numpy as np
import optax
from jax_commands import build_explain_command, build_train_command
from jax_profiling import profile_workload
from timing import Workload, run_worker

import dre_jax as dj
from dre_jax import diet, tasks
from dre_jax.augmentation import color
from dre_jax.data.loaders import load_training_batches
from dre_jax.evaluation.perturbation_metrics import rank_by_importance, score_perturbation_path

NUM_CLASSES = 10
SEED = 0


def make_model_and_inputs(depth: int, image_size: int, batch_size: int, precision: str = "float32"):
    resnet_factory = getattr(dj.models, f"resnet{depth}")
    model, variables = resnet_factory(
        num_classes=NUM_CLASSES, live_batch_norm=False, precision=precision
    )
    x = jax.random.uniform(jax.random.key(SEED), (batch_size, image_size, image_size, 3))
    return model, variables, x, jax.numpy.arange(batch_size) // 3 % NUM_CLASSES


def make_step_workload(model, variables, method, batch) -> Workload:
    optimizer = optax.adam(5e-5)
    step_fn = jax.jit(dj.make_step(model, method, optimizer), donate_argnums=0)
    state = dj.init_state(variables, method, optimizer, batch.num_domains)

    def run_workload():
        nonlocal state
        state, _ = jax.block_until_ready(step_fn(state, batch, jax.random.key(SEED)))

    return run_workload


def build_train_step(method: str, **sizes) -> Workload:
    model, variables, x, y = make_model_and_inputs(**sizes)
    factories = {name: spec.factory for name, spec in dj.methods.METHODS.items()}
    factories["dre_all_pairs"] = lambda: dj.dre(mixed_share=1.0)
    batch = dj.Batch(x, y, np.arange(len(x)) % 3, 3)
    return make_step_workload(model, variables, factories[method](), batch)


def build_unet_step(batch_size: int, width: int) -> Workload:
    x = jax.random.uniform(jax.random.key(SEED), (batch_size, 16, 16, 10))
    data = dj.Batch(x, x[..., 0], np.arange(batch_size) % 8, 8)
    return make_step_workload(*dj.models.unet(channels=10, width=width), dj.dre(), data)


def build_mask_steps(steps: int, **sizes) -> Workload:
    model, variables, x, _ = make_model_and_inputs(**sizes)
    optimizer = optax.adam(0.1)
    eraser = diet.Eraser(np.float32([0.5] * 3), np.float32([0.2] * 3), True)
    mask_table = diet.init_masks(x.shape, 4, optimizer)
    step_fn = jax.jit(diet.mask_step, static_argnums=(0, 1), donate_argnames="table")

    def run_workload():
        nonlocal mask_table
        arguments = x, np.arange(len(x)), jax.random.key(SEED), 1.0, steps
        mask_table, _ = jax.block_until_ready(
            step_fn(model, optimizer, variables, eraser, mask_table, *arguments)
        )

    return run_workload


def build_distillation(**sizes) -> Workload:
    """Runs one round of the default recipe, and reports its step counts for the peer."""
    model, variables, x, y = make_model_and_inputs(**sizes)
    data = dj.Dataset.from_arrays(x, y)
    recipe = diet.Recipe(rounds=1, test_steps=1)

    def run_workload():
        distilled = dj.distill(model, variables, data, recipe, validation=data[:1], progress=False)
        epoch_count = sum("model_loss" in record for record in distilled.history)
        return {"peer_overrides": {"steps": recipe.mask_steps, "model_steps": epoch_count}}

    return run_workload


def build_explain(explainer: str, **sizes) -> Workload:
    model, variables, x, y = make_model_and_inputs(**sizes)
    return lambda: dj.explain(
        model, variables, x, dj.explainers.EXPLAINERS[explainer].factory(), target=y
    )


def build_insertion(**sizes) -> Workload:
    model, variables, x, y = make_model_and_inputs(**sizes)
    fractions = tuple(np.linspace(0, 1, 29).tolist())

    def run_workload():
        blurred, ranks = dj.metrics.blur(x), rank_by_importance(x[..., 0])
        return np.asarray(
            score_perturbation_path(model, fractions, variables, blurred, x, ranks, y)[0]
        )

    return run_workload


def build_input_pipeline(batch_count: int) -> Workload:
    data = dj.data.read_images(os.environ["FRAME_DIRECTORY"], 224)
    jitter_fn = jax.jit(lambda x: color.jitter_color(jax.random.key(SEED), tasks.scale_pixels(x)))
    return lambda: [
        len(jitter_fn(batch.x).block_until_ready())
        for batch in load_training_batches(data, 12, range(batch_count))
    ]


BUILDERS = {
    "train_step": build_train_step,
    "unet_step": build_unet_step,
    "mask_steps": build_mask_steps,
    "distillation": build_distillation,
    "explain": build_explain,
    "insertion": build_insertion,
    "input_pipeline": build_input_pipeline,
    "train_command": build_train_command,
    "explain_command": build_explain_command,
}

if __name__ == "__main__":
    dj.speed_up()
    run_worker(BUILDERS, profile_workload)
