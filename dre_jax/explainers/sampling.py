"""Shared code of the explainers that run the model on many perturbations of an input."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dre_jax import tasks
from dre_jax.core import batch_size, maps
from dre_jax.core.errors import UserError
from dre_jax.core.types import Explainer, Explanation, Model, PyTree, Variables

_MAX_CHUNK_SIZE = 16


class ExplainedBatch(NamedTuple):
    """The inputs to explain, their targets and outputs, and the model in evaluation mode."""

    x: Array
    target: Array
    outputs: Array
    apply_fn: Callable[[Array], Array]

    def compute_score(self, x: Array, target: Array) -> Array:
        return tasks.compute_target_score(self.apply_fn(x), target)

    def compute_gradient(self, x: Array, target: Array) -> Array:
        return jax.grad(lambda x: jnp.sum(self.compute_score(x, target)))(x)


def make_explainer(
    compute_maps: Callable[[ExplainedBatch, Array], Array],
    render_fn: Callable[[Array, tuple[int, ...]], Array] = maps.render_sum,
) -> Explainer:
    """Builds an explainer from `compute_maps(batch, key)`. Without a key, the seed is 0."""

    def attribute_fn(
        model: Model,
        variables: Variables,
        x: Array,
        target: Array | None = None,
        *,
        train: bool = False,
        key: Array | None = None,
    ) -> Explanation:
        outputs, state = model.apply(variables, x, train=train, key=key)
        target = tasks.infer_target(outputs) if target is None else target
        batch = ExplainedBatch(x, target, outputs, lambda x: model.apply(variables, x)[0])
        noise_key = jax.random.key(0) if key is None else key
        return Explanation(compute_maps(batch, noise_key), outputs, state)

    return Explainer(attribute_fn, render_fn, maps.scale_unit_rms)


def check_sample_count(parameter: str, count: int) -> None:
    """Raises a `UserError` that names `parameter` unless `count` is positive."""
    if count < 1:
        raise UserError(f"{parameter} must be at least 1, got {count}.")


def sum_over_samples(
    batch: ExplainedBatch,
    count: int,
    perturb_fn: Callable[[Array], Array],
    measure_fn: Callable[[Array, Array], Array],
    term_fn: Callable[[Array, Array], PyTree],
) -> PyTree:
    """Sums `term_fn(i, measure_fn(perturb_fn(i), batch.target))` over `i` in `range(count)`.

    Memory does not grow with `count`. The perturbations of a small batch are concatenated in
    chunks, since under `vmap` a network would select its algorithms for the small batch size.
    """
    x = batch.x
    capacity = max(batch_size.estimate_batch_size(x.shape[1:]) // len(x), 1)
    chunk_size = min(count, _MAX_CHUNK_SIZE, capacity)
    chunks = jnp.arange(math.ceil(count / chunk_size) * chunk_size).reshape(-1, chunk_size)

    def sum_chunk(indices: Array) -> PyTree:
        clipped = jnp.minimum(indices, count - 1)  # The last chunk is padded, and masked below.
        # Example-major order keeps the sharding of the batch axis.
        inputs = jax.vmap(perturb_fn, out_axes=1)(clipped).reshape(-1, *x.shape[1:])
        values = measure_fn(inputs, jnp.repeat(batch.target, len(indices), 0))
        terms = jax.vmap(term_fn, (0, 1))(clipped, values.reshape(len(x), -1, *values.shape[1:]))
        return jax.tree.map(
            lambda term: jnp.sum(term, 0, where=maps.broadcast_per_example(indices < count, term)),
            terms,
        )

    # Rematerialised, so that the memory bound also holds when differentiating through the sum.
    @jax.checkpoint
    def add_chunk(total: PyTree, indices: Array) -> tuple[PyTree, None]:
        return jax.tree.map(jnp.add, total, sum_chunk(indices)), None

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(sum_chunk, chunks[0]))
    return jax.lax.scan(add_chunk, zeros, chunks)[0]
