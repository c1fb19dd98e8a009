"""Faithfulness: how the output changes when a map's top-ranked pixels are inserted or deleted."""

from collections.abc import Callable, Sequence

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dre_jax.core import maps


@jax.jit
def blur(x: Array) -> Array:
    """Applies a Gaussian blur of 11 taps and sigma 5 to the spatial axes, with reflect padding."""
    chex.assert_shape(x, (None, None, ...))
    taps = np.exp(-0.5 * (np.arange(-5, 6) / 5) ** 2)
    for axis in range(1, x.ndim - 1):
        padding = [(5, 5) if other == axis else (0, 0) for other in range(x.ndim)]
        padded, size = jnp.pad(x, padding, "reflect"), x.shape[axis]
        shifted = [jax.lax.slice_in_dim(padded, k, k + size, axis=axis) for k in range(len(taps))]
        x = jnp.asarray(sum(float(w) * s for w, s in zip(taps / taps.sum(), shifted, strict=True)))
    return x


def perturbation_outputs(
    predict: Callable[[Array], Array],
    start: Array,
    end: Array,
    ranks: Array,
    shares: Sequence[float],
) -> Array:
    """Runs `predict` on `start` with each fraction `shares` of its top pixels taken from `end`.

    Insertion goes from a blurred image to the image, and deletion in reverse. `predict` is traced
    into one loop, from which XLA hoists computations that depend only on the weights.

    Returns:
        The outputs, `[N, len(shares), ...]`.
    """
    chex.assert_is_broadcastable(jnp.shape(start), end.shape)
    chex.assert_shape(ranks, maps.get_map_shape(end.shape))

    def predict_perturbed(count: Array) -> Array:
        return predict(jnp.where(maps.broadcast_over_channels(ranks < count, end), end, start))

    counts = [round(fraction * (ranks.size // len(ranks))) for fraction in shares]
    return jax.lax.map(predict_perturbed, jnp.array(counts)).swapaxes(0, 1)


def area_under(curves: np.ndarray) -> np.ndarray:
    """Integrates each curve over [0, 1] by the trapezoidal rule, assuming equal steps."""
    chex.assert_axis_dimension_gt(curves, -1, 1)
    return np.trapezoid(curves, dx=1 / (curves.shape[-1] - 1))
