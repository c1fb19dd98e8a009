"""Masks for examples that the model was not tuned on."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from numpy.typing import ArrayLike

from dre_jax import inference, metrics, tasks
from dre_jax.core import maps
from dre_jax.core.types import Model, Variables
from dre_jax.data.dataset import Dataset
from dre_jax.diet import Eraser, Recipe, init_masks, steps
from dre_jax.diet.recipe import make_mask_optimizer
from dre_jax.runtime import sharding

AGREEMENT_TOLERANCE = 0.1
"""Two regression outputs agree if they are within this many standard deviations of the target."""

_optimize_masks = jax.jit(steps.optimize_masks, static_argnums=(0, 1))


def fit_fill_colors(recipe: Recipe, x: ArrayLike | Dataset) -> Recipe:
    """Returns the recipe with any missing fill statistics estimated from `x`."""
    if recipe.fill_mean and recipe.fill_deviation:
        return recipe
    values = inference.sample_channel_values(x).astype(np.float64)
    if (values == values[:, :1]).all():
        # Grayscale images get gray fills, since color is out of distribution.
        values = values[:, :1]
    return dataclasses.replace(
        recipe,
        fill_mean=recipe.fill_mean or tuple(values.mean(0).tolist()),
        fill_deviation=recipe.fill_deviation or tuple(values.std(0).tolist()),
    )


def make_eraser(recipe: Recipe, classification: bool, deviation: float = -1.0) -> Eraser:
    fill_deviation = jnp.array(recipe.fill_deviation if deviation < 0 else deviation)
    return sharding.replicate(Eraser(jnp.array(recipe.fill_mean), fill_deviation, classification))


def fit_masks(
    model: Model,
    variables: Variables,
    x: ArrayLike | Dataset,
    recipe: Recipe | None = None,
    *,
    classification: bool | None = None,
    optimizer: optax.GradientTransformation | None = None,
    seed: int = 0,
) -> np.ndarray:
    """Returns per-pixel masks in [0, 1] of the input that a distilled model depends on.

    Args:
        recipe: The one that `distill` returned, which holds the fill colors and the selected round.
        classification: Whether the model is a classifier. By default, as in `explain`.
        optimizer: Any optax optimizer, in place of the recipe's.
    """
    variables = sharding.replicate(variables)
    checked, read, count = inference.check_inputs(model, variables, x, classification)
    model, shape = checked.make_logit_model(variables), checked.example_shape
    recipe = fit_fill_colors(recipe or Recipe(), x)
    optimizer = optimizer or make_mask_optimizer(
        recipe.mask_optimizer, recipe.mask_learning_rate, recipe.test_steps
    )
    eraser = make_eraser(recipe, checked.classification is not False, recipe.test_deviation)
    final_round = recipe.keep_round or 1

    def fit_batch(x: Array, ids: Array) -> Array:
        initial_table = init_masks(x.shape, recipe.upsample, optimizer)
        table, masks_by_weight = initial_table, []
        for round_number in range(
            final_round if recipe.test_schedule == "last" else 1, final_round + 1
        ):
            table, _ = _optimize_masks(
                model,
                optimizer,
                variables,
                eraser,
                initial_table
                if recipe.test_schedule == "restart"
                else initial_table._replace(masks=table.masks),
                x,
                ids,
                jax.random.fold_in(jax.random.key(seed), round_number),
                recipe.get_sparsity_weight(round_number),
                recipe.test_steps,
                recipe.test_tolerance,
            )
            masks_by_weight.append(table.masks)
        masks = (
            jnp.mean(jnp.stack(masks_by_weight), 0)
            if recipe.test_schedule == "restart"
            else masks_by_weight[-1]
        )
        return jnp.clip(maps.upsample(masks, x.shape), 0, 1)

    batch_size = inference.choose_batch_size(shape, min(count, recipe.batch_size))
    return inference.map_batches(
        fit_batch, lambda indices: (read(indices), indices), count, batch_size
    )


class Agreement(NamedTuple):
    """For each example: whether the tuned model gives the original prediction on the clean and on
    the erased input, and the fraction of the input that its mask keeps."""

    agreement: np.ndarray
    masked_agreement: np.ndarray
    kept: np.ndarray


def measure_agreement(
    model: Model,
    original: Variables,
    tuned: Variables,
    data: Dataset,
    masks: np.ndarray,
    recipe: Recipe,
) -> Agreement:
    """Compares the tuned and the original model, erasing with the training fill distribution."""
    eraser = make_eraser(recipe, bool(data.classes))
    original, tuned = sharding.replicate((original, tuned))

    def predict_variants(x: Array, masks: Array, ids: Array) -> list[Array]:
        erased = eraser.erase(steps.derive_example_keys(jax.random.key(2**20), ids), x, masks)
        variants = ((original, x), (tuned, x), (tuned, erased))
        return [
            tasks.take_center(inference.predict_batch(model, *variant)).reshape(len(x), -1)
            for variant in variants
        ]

    reference, clean, masked = inference.map_batches(
        predict_variants,
        lambda indices: (tasks.scale_pixels(data.inputs(indices)), masks[indices], indices),
        len(data),
        inference.choose_batch_size(data.example_shape, len(data)),
    )

    def compare_to_reference(outputs: np.ndarray) -> np.ndarray:
        if data.classes:
            return metrics.predicted_classes(outputs) == metrics.predicted_classes(reference)
        return np.abs(outputs - reference)[:, 0] <= AGREEMENT_TOLERANCE * data.labels.std()

    return Agreement(
        compare_to_reference(clean),
        compare_to_reference(masked),
        masks.reshape(len(masks), -1).mean(-1),
    )
