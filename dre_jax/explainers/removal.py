"""Explainers that mask parts of the input and measure the output. They need no gradient."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from numpy.typing import ArrayLike

from dre_jax import tasks
from dre_jax.core import maps
from dre_jax.core.errors import UserError
from dre_jax.core.specs import cached_factory
from dre_jax.core.types import Explainer
from dre_jax.explainers import baselines, sampling


@cached_factory
def occlusion(
    window: int | None = None, stride: int | None = None, baseline: ArrayLike = 0.0
) -> Explainer:
    """Occlusion (Zeiler and Fergus, 2014): the mean drop in score when a window covers a pixel.

    Args:
        window: Its side length. By default, a seventh of each axis, or one column of a table.
        stride: By default, half the window.
        baseline: The value of occluded pixels: a scalar, one value per channel or feature, or
            one example.
    """
    baseline_values = baselines.copy_baseline(baseline)

    def compute_maps(batch: sampling.ExplainedBatch, key: Array) -> Array:
        x = batch.x
        fill = baselines.to_baseline_batch(baseline_values, x)
        shape = maps.get_map_shape(x.shape)[1:]
        sides = [min(window or (max(size // 7, 1) if x.ndim > 2 else 1), size) for size in shape]
        strides = [stride or max(side // 2, 1) for side in sides]
        if any(not 0 < s <= side for s, side in zip(strides, sides, strict=True)):
            raise UserError(
                f"stride must be in [1, window], got stride={stride} and window={sides}."
            )
        window_counts = [
            math.ceil((size - side) / s) + 1
            for size, side, s in zip(shape, sides, strides, strict=True)
        ]
        full_score = tasks.compute_target_score(batch.outputs, batch.target)

        def make_window_mask(index: Array) -> Array:
            is_inside = jnp.ones(shape, bool)
            for axis, window_index in enumerate(jnp.unravel_index(index, window_counts)):
                offset = jnp.indices(shape)[axis] - window_index * strides[axis]
                is_inside &= (offset >= 0) & (offset < sides[axis])
            return is_inside

        def occlude_input(index: Array) -> Array:
            return jnp.where(maps.broadcast_over_channels(make_window_mask(index), x), fill, x)

        def compute_term(index: Array, score: Array) -> tuple[Array, Array]:
            coverage = make_window_mask(index).astype(x.dtype)
            return jnp.tensordot(full_score - score, coverage, 0), coverage

        drops, coverage = sampling.sum_over_samples(
            batch, math.prod(window_counts), occlude_input, batch.compute_score, compute_term
        )
        return drops / coverage

    return sampling.make_explainer(compute_maps)


@cached_factory
def rise(samples: int = 1024, cells: int = 7, keep: float = 0.5) -> Explainer:
    """RISE (Petsiuk et al., 2018): the mean output over random masks that retain a pixel.

    The output is the class probability, or the regression value. Each mask retains a fraction
    `keep` of a grid with `cells` per side, upsampled and shifted at random. The sum is divided by
    the masks' sum at each pixel, not by its expectation, which removes most sampling noise.
    """
    sampling.check_sample_count("samples", samples)

    def compute_maps(batch: sampling.ExplainedBatch, key: Array) -> Array:
        x = batch.x
        shape = maps.get_map_shape(x.shape)[1:]

        def sample_mask(index: Array) -> Array:
            sample_key = jax.random.fold_in(key, index)
            if x.ndim == 2:  # A table's columns have no spatial order, so each is masked apart.
                return jax.random.bernoulli(sample_key, keep, shape).astype(x.dtype)
            grid_key, shift_key = jax.random.split(sample_key)
            grid = jax.random.bernoulli(grid_key, keep, (cells,) * len(shape)).astype(x.dtype)
            cell_shape = [math.ceil(size / cells) for size in shape]
            upsampled = jax.image.resize(
                grid, [(cells + 1) * side for side in cell_shape], "bilinear"
            )
            shift = jax.random.randint(shift_key, (len(shape),), 0, jnp.array(cell_shape))
            return jax.lax.dynamic_slice(upsampled, list(shift), shape)

        def compute_output(masked: Array, target: Array) -> Array:
            if tasks.is_classification(target):
                return tasks.select_class(tasks.to_probabilities(batch.apply_fn(masked)), target)
            return batch.compute_score(masked, target)

        values, coverage = sampling.sum_over_samples(
            batch,
            samples,
            lambda index: x * maps.broadcast_over_channels(sample_mask(index), x),
            compute_output,
            lambda index, value: (jnp.tensordot(value, sample_mask(index), 0), sample_mask(index)),
        )
        return values / jnp.maximum(coverage, 1e-6)

    return sampling.make_explainer(compute_maps)
