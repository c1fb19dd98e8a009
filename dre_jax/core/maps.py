"""Scaling, comparing and rendering attribution maps. Axis 0 is always the example."""

import chex
import jax
import jax.numpy as jnp
from jax import Array

# A map whose range is below this fraction of its magnitude contains only float32 rounding error.
_RELATIVE_TOLERANCE = 1e-6
_EPSILON = 1e-12


def flatten(maps: Array) -> Array:
    """Reshapes `[N, ...]` to `[N, D]`."""
    return maps.reshape(len(maps), -1)


def broadcast_per_example(values: Array, like: Array) -> Array:
    """Reshapes `[N]` so that it broadcasts against `like`."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def get_map_shape(input_shape: tuple[int, ...]) -> tuple[int, ...]:
    """Returns the shape of rendered maps: the input shape without a channel axis, if it has one."""
    return input_shape[:-1] if len(input_shape) > 2 else input_shape


def broadcast_over_channels(maps: Array, x: Array) -> Array:
    """Reshapes one value per pixel so that it broadcasts against the input `x`."""
    return maps[..., None] if x.ndim > 2 else maps


def _has_no_range(values: Array) -> Array:
    return ~(jnp.ptp(values, -1) > _RELATIVE_TOLERANCE * jnp.max(jnp.abs(values), -1) + _EPSILON)


def is_constant(maps: Array) -> Array:
    """Returns whether each map is constant up to rounding error, and so carries no information.

    The map of a table with one feature is constant only if it is zero.
    """
    if maps.shape[1:] == (1,):
        return ~(jnp.abs(maps[:, 0]) > _EPSILON)
    return _has_no_range(flatten(maps))


def scale_min_max(maps: Array) -> Array:
    """Scales each map to [0, 1]. A constant map becomes zero, with a zero gradient."""
    values = flatten(maps)
    shifted = values - jnp.min(values, -1, keepdims=True)
    constant = _has_no_range(values)[:, None]
    value_range = jnp.where(constant, 1, jnp.max(shifted, -1, keepdims=True))
    return jnp.where(constant, 0, shifted / value_range).reshape(maps.shape)


def scale_unit_rms(maps: Array) -> Array:
    """Scales each map to a root mean square of 1, which keeps its signs. Zero stays zero."""
    mean_square = jnp.mean(jnp.square(flatten(maps)), -1)
    is_zero = mean_square < _EPSILON**2
    factor = jnp.where(is_zero, 0, jax.lax.rsqrt(jnp.where(is_zero, 1, mean_square)))
    return maps * broadcast_per_example(factor, maps)


def compute_l1_distance(maps: Array, reference: Array) -> Array:
    """Returns the mean absolute difference of each pair of maps."""
    chex.assert_equal_shape([maps, reference])
    return jnp.mean(jnp.abs(flatten(maps - reference)), -1)


def compute_kl_distance(maps: Array, reference: Array) -> Array:
    """Returns `KL(softmax(reference) || softmax(maps))` for each pair of maps."""
    chex.assert_equal_shape([maps, reference])
    log_p, log_q = jax.nn.log_softmax(flatten(reference)), jax.nn.log_softmax(flatten(maps))
    return jnp.sum(jnp.exp(log_p) * (log_p - log_q), -1)


def upsample(maps: Array, input_shape: tuple[int, ...]) -> Array:
    """Resizes coarse maps bilinearly to one value per pixel."""
    return jax.image.resize(maps, get_map_shape(input_shape), "bilinear", antialias=False)


def render_positive(maps: Array, input_shape: tuple[int, ...]) -> Array:
    """Applies ReLU, then upsamples to the input resolution."""
    return upsample(jax.nn.relu(maps), input_shape)


def render_sum(maps: Array, input_shape: tuple[int, ...]) -> Array:
    """Sums over channels, which preserves the total attribution."""
    return jnp.sum(maps, -1) if maps.ndim > len(get_map_shape(input_shape)) else maps


def render_magnitude(maps: Array, input_shape: tuple[int, ...]) -> Array:
    """Sums absolute values over channels. Tabular maps have no channels and keep their signs."""
    return jnp.sum(jnp.abs(maps), -1) if maps.ndim > 2 else maps


def rank_pixels(key: Array, maps: Array) -> Array:
    """Returns the rank of each pixel in descending order of its value; ties break at random."""
    values = flatten(maps)
    # One shuffle serves the batch, so an example's ranks do not depend on its index.
    shuffle = jax.random.permutation(key, values.shape[1])
    order = shuffle[jnp.argsort(-values[:, shuffle], -1, stable=True)]
    ranks = jnp.broadcast_to(jnp.arange(values.shape[1]), order.shape)
    return jnp.put_along_axis(order, order, ranks, -1, inplace=False).reshape(maps.shape)
