"""Erasing, and the two steps that alternate. Each example's noise depends on its id alone."""

import dataclasses
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array

from dre_jax import tasks
from dre_jax.core import maps
from dre_jax.core.types import Model, PyTree, Variables

_ROUNDING_TOLERANCE = 1e-6


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Eraser:
    """The distribution of fill colors, and which outputs of a model must be invariant to them."""

    mean: Array
    deviation: Array
    classification: bool = dataclasses.field(metadata={"static": True})

    def erase(self, keys: Array, x: Array, masks: Array) -> Array:
        """Returns `m x + (1 - m) q`, with one key and one color `q` per example."""
        noise = jax.vmap(lambda key: jax.random.normal(key, self.mean.shape))(keys)
        fill = (self.mean + self.deviation * noise).reshape(len(x), *[1] * (x.ndim - 2), -1)
        if x.ndim > 2:  # Pixels have bounds; a table's standardized columns have none.
            fill = jnp.clip(fill, 0, 1)
        return fill + maps.broadcast_over_channels(maps.upsample(masks, x.shape), x) * (x - fill)

    def to_predictions(self, outputs: Array) -> Array:
        """Returns class probabilities, or the regression output."""
        if self.classification:
            return tasks.to_probabilities(outputs)
        return tasks.take_center(outputs).reshape(len(outputs), -1)


class MaskTable(NamedTuple):
    """A mask and an optax state for each example. Every leaf has one row per example."""

    masks: Array
    optimizer_state: PyTree


def init_masks(
    input_shape: tuple[int, ...], upsample: int, optimizer: optax.GradientTransformation
) -> MaskTable:
    """Returns masks of ones. Tabular masks have one value per column, without upsampling."""
    count, *sides = maps.get_map_shape(input_shape)
    masks = jnp.ones((count, *(-(-s // upsample) if len(input_shape) > 2 else s for s in sides)))
    return MaskTable(masks, jax.vmap(optimizer.init)(masks))


def derive_example_keys(key: Array, ids: Array) -> Array:
    """Returns one key per example id, independent of the batch that contains it."""
    return jax.vmap(jax.random.fold_in, (None, 0))(key, ids)


def _compute_l1_distance(first: Array, second: Array) -> Array:
    chex.assert_equal_shape([first, second])
    # Outputs start out equal, where the gradient of `abs` would be the sign of rounding noise.
    differences = jnp.abs(first - second)
    return jnp.sum(jnp.where(differences < _ROUNDING_TOLERANCE, 0, differences), -1)


def optimize_masks(
    model: Model,
    optimizer: optax.GradientTransformation,
    variables: Variables,
    eraser: Eraser,
    table: MaskTable,
    x: Array,
    ids: Array,
    key: Array,
    weight: float | Array,
    steps: int | Array,
    tolerance: float | Array = 0.0,
) -> tuple[MaskTable, Array]:
    """Runs up to `steps` steps on the masks of `x`, and returns them with their last losses.

    The model is frozen: its clean output is computed once, and it needs no weight gradient.
    """
    x = tasks.scale_pixels(x)
    clean = eraser.to_predictions(model.apply(variables, x)[0])

    def loss_fn(masks: Array, step: Array) -> tuple[Array, Array]:
        erased = eraser.erase(derive_example_keys(jax.random.fold_in(key, step), ids), x, masks)
        distance = _compute_l1_distance(
            clean, eraser.to_predictions(model.apply(variables, erased)[0])
        )
        losses = weight * jnp.mean(maps.flatten(masks), -1) + distance
        return jnp.sum(losses) * masks[0].size, losses

    def body_fn(carry: tuple) -> tuple:
        step, table, recent_losses, active = carry
        gradient, losses = jax.grad(loss_fn, has_aux=True)(table.masks, step)
        updates, state = jax.vmap(optimizer.update)(gradient, table.optimizer_state, table.masks)
        updated = MaskTable(jnp.clip(table.masks + updates, 0, 1), state)
        table = jax.tree.map(
            lambda a, b: jnp.where(maps.broadcast_per_example(active, a), a, b), updated, table
        )
        has_converged = jnp.abs(losses - recent_losses[0]) < tolerance * losses
        return step + 1, table, jnp.stack([recent_losses[1], losses]), active & ~has_converged

    start = (0, table, jnp.full((2, len(x)), jnp.inf), jnp.ones(len(x), bool))
    _, table, recent_losses, _ = jax.lax.while_loop(
        lambda c: (c[0] < steps) & c[3].any(), body_fn, start
    )
    return table, recent_losses[1]


def mask_step(
    model: Model,
    optimizer: optax.GradientTransformation,
    variables: Variables,
    eraser: Eraser,
    table: MaskTable,
    x: Array,
    rows: Array,
    key: Array,
    weight: float | Array,
    steps: int | Array,
) -> tuple[MaskTable, Array]:
    """Optimizes `rows` of the table and no others. Returns it, and the sum of their losses.

    Rows past the table's end are padding. Donate the table, and it is updated in place.
    """
    batch_table = jax.tree.map(lambda leaf: leaf.at[rows].get(mode="clip"), table)
    batch_table, losses = optimize_masks(
        model, optimizer, variables, eraser, batch_table, x, rows, key, weight, steps
    )
    table = jax.tree.map(lambda leaf, new: leaf.at[rows].set(new, mode="drop"), table, batch_table)
    return table, jnp.sum(losses * (rows < len(table.masks)))


def model_step(
    model: Model,
    optimizer: optax.GradientTransformation,
    variables: Variables,
    optimizer_state: PyTree,
    eraser: Eraser,
    masks: Array,
    reference: Array,
    x: Array,
    rows: Array,
    key: Array,
) -> tuple[Variables, PyTree, Array]:
    """Tunes the model to ignore erased pixels and to agree with the `reference` outputs."""
    x, is_real = tasks.scale_pixels(x), rows < len(masks)
    fill_key, model_key = jax.random.split(key)
    erased = eraser.erase(derive_example_keys(fill_key, rows), x, masks.at[rows].get(mode="clip"))
    original = eraser.to_predictions(reference.at[rows].get(mode="clip"))

    def loss_fn(params: PyTree) -> tuple[Array, Variables]:
        tuned = {**variables, "params": params}
        # One pass for both, so that live batch norm tracks the mixture that it will be used on.
        outputs, state = model.apply(tuned, jnp.concatenate([x, erased]), train=True, key=model_key)
        clean, masked = jnp.split(eraser.to_predictions(outputs), 2)
        return jnp.sum(
            (_compute_l1_distance(clean, masked) + _compute_l1_distance(original, clean)) * is_real
        ) / len(x), state

    params = variables["params"]
    (loss, state), gradient = jax.value_and_grad(loss_fn, has_aux=True)(params)
    updates, optimizer_state = optimizer.update(gradient, optimizer_state, params)
    tuned = {**variables, **state, "params": optax.apply_updates(params, updates)}
    return tuned, optimizer_state, loss * len(x)
