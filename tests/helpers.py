"""Small models and data, and functions that run the command line."""

import contextlib
import functools
import io
import json
import os
import subprocess
import sys

import jax
import jax.flatten_util
import jax.numpy as jnp
import numpy as np
import pandas as pd
from PIL import Image
from reference import checkpoints

import dre_jax as dj
from dre_jax.main import main

TINY = {
    "model.name": "small_cnn",
    "model.width": 4,
    "model.depth": 3,
    "data.image_size": 16,
    "data.batch_per_domain": 4,
    "train.steps": 4,
    "train.eval_every": 2,
    "train.learning_rate": 0.01,
    "eval.max_examples": 0,
}
TINY_DEMO = {**TINY, "data.per_site": 20}
TINY_DIET = {
    "diet.rounds": 2,
    "diet.mask_steps": 3,
    "diet.test_steps": 3,
    "diet.model_epochs": 2,
    "diet.batch_size": 8,
}
UNESCAPED_NAMES = ("<script>alert(1)<∕script>", "=1+1", "$\\frac$")  # noqa: RUF001
EXPLAINED = {"eval.max_examples": 4, "eval.max_perturbed": 4}


def format_flags(settings):
    return [f"--config.{key}={value}" for key, value in settings.items()]


def run_cli(*arguments, status=0, **settings):
    """Runs the command record in this process, and returns what it output."""
    output = io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        actual_status = main([*map(str, arguments), *format_flags(settings)])
    assert actual_status == status, output.getvalue()
    return output.getvalue()


def start_cli(*arguments, devices=1, **settings):
    """Starts the command record in a process of its own."""
    xla = f"{os.environ['XLA_FLAGS']} --xla_force_host_platform_device_count={devices}"
    return subprocess.Popen(
        [sys.executable, "-m", "dre_jax.main", *map(str, arguments), *format_flags(settings)],
        env={**os.environ, "XLA_FLAGS": xla},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def wait_for_exit(process, status=0):
    output = process.communicate(timeout=600)[0]
    assert process.returncode == status, output
    return output


def read_results(directory):
    return json.loads((directory / "results.json").read_text())


def read_log(directory):
    """Returns the records of a log, without their timings."""
    records = map(json.loads, (directory / "metrics.jsonl").read_text().splitlines())
    return [{k: v for k, v in record.items() if k != "seconds_per_step"} for record in records]


def load_flat_weights(directory):
    return jax.flatten_util.ravel_pytree(dj.load(directory)[1])[0]


def make_image(seed, size=(24, 20)):
    """Returns a smooth random image, which lossy formats preserve."""
    coarse = np.random.default_rng(seed).integers(256, size=(3, 3, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BILINEAR)


def write_image_tree(root, domains=("a", "b", "class_index"), classes=("cat", "dog"), count=5):
    for domain_index, domain in enumerate(domains):
        for class_index, label in enumerate(classes):
            (root / domain / label).mkdir(parents=True)
            for index in range(count):
                make_image([domain_index, class_index, index]).save(
                    root / domain / label / f"{index}.png"
                )
    return root


def make_patient_frame(count=90, seed=0):
    """Returns a table with the target `ill`, and the domains `a`, `b` and `c` in `site`."""
    rng = np.random.default_rng(seed)
    columns = {
        "site": np.repeat(["a", "b", "c"], count // 3),
        "age": rng.normal(size=count).round(5),
        "pressure": rng.normal(125, 10, count).round(3),
        "smoker": rng.choice(["no", "yes"], count),
        "ill": np.arange(count) % 2,
    }
    return pd.DataFrame(columns)


def make_function_model(trunk, head):
    """Returns a `Model` made of two pure functions of `(params, x)`."""

    def split(variables, x, *, train=False, key=None, layer=None):
        params = variables["params"]
        return trunk(params, x), {}, lambda a, dropout=False: head(params, a)

    def apply(variables, x, *, train=False, key=None):
        return head(variables["params"], trunk(variables["params"], x)), {}

    return dj.Model(apply, split, repeatable=True, head="head")


LINEAR = make_function_model(lambda p, x: x, lambda p, a: jnp.tensordot(a, p["head"], a.ndim - 1))

# Smooth, with a head whose gradient varies over the map, so that finite differences are exact and
# second-order terms do not vanish.
SMOOTH = make_function_model(
    lambda p, x: jnp.tanh(x @ p["trunk"]), lambda p, a: jnp.mean(a + a**2, (1, 2)) @ p["head"]
)


def make_smooth_variables(classes=3):
    rng = np.random.default_rng(0)
    shapes = {"trunk": (3, 5), "head": (5, classes)}
    return {"params": {name: jnp.asarray(rng.normal(size=shape)) for name, shape in shapes.items()}}


def make_image_batch(count=12, side=4):
    x = jnp.asarray(np.random.default_rng(1).random((count, side, side, 3)))
    return dj.Batch(x, jnp.arange(count) // 2 % 3, jnp.arange(count) % 3, 3)


@functools.cache
def make_tiny_cnn(classes=6):
    return dj.models.small_cnn(num_classes=classes, width=4, depth=3)


def write_tiny_dinov2(directory):
    """Writes a DINOv2 checkpoint with random weights, and returns its path as a string."""
    return str(checkpoints.write_checkpoint(directory, checkpoints.get_descriptions()["dinov2"]))
