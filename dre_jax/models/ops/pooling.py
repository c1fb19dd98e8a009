"""ResNet's max pooling, with a gradient that is fast on a CPU."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array


def max_pool(x: Array) -> Array:
    """Returns the maximum over 3 x 3 windows at stride 2, with a padding of 1."""
    return _max_pool_cpu(x, x.shape) if jax.default_backend() == "cpu" else max_pool_native(x)


def max_pool_native(x: Array) -> Array:
    return nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))


def _slice_taps(x: Array) -> list[Array]:
    rows, columns = (x.shape[1] + 1) // 2, (x.shape[2] + 1) // 2
    x = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=-jnp.inf)
    return [x[:, i : i + 2 * rows : 2, j : j + 2 * columns : 2] for i in range(3) for j in range(3)]


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _max_pool_cpu(x: Array, shape: tuple[int, ...]) -> Array:
    return functools.reduce(jnp.maximum, _slice_taps(x))


def _max_pool_fwd(x: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    y = _max_pool_cpu(x, shape)
    argmax = jnp.zeros(y.shape, jnp.int8)
    # In reverse order, so that ties resolve to the first tap, as in XLA and PyTorch.
    for index, tap in reversed(list(enumerate(_slice_taps(x)))):
        argmax = jnp.where(tap == y, jnp.int8(index), argmax)
    return y, argmax


def _max_pool_bwd(shape: tuple[int, ...], argmax: Array, dy: Array) -> tuple[Array]:
    """Gathers each pixel's gradient from its windows. XLA's scatter is ten times slower."""
    batch_size, rows, columns, channels = dy.shape
    padding = ((0, 0), (0, 1), (0, 1), (0, 0))
    argmax, dy = jnp.pad(argmax, padding), jnp.pad(dy, padding)

    def select_gradient(row_tap: int, column_tap: int) -> Array:
        # Tap 0 of a window lies in the block of 2 x 2 pixels before the window's own.
        i, j = int(row_tap == 0), int(column_tap == 0)
        window = (slice(None), slice(i, i + rows), slice(j, j + columns))
        return jnp.where(argmax[window] == 3 * row_tap + column_tap, dy[window], 0)

    taps_by_parity = ((1,), (0, 2))
    dx = jnp.stack(
        [
            jnp.stack(
                [
                    sum(select_gradient(i, j) for i in row_taps for j in column_taps)
                    for column_taps in taps_by_parity
                ],
                3,
            )
            for row_taps in taps_by_parity
        ],
        2,
    )
    return (dx.reshape(batch_size, 2 * rows, 2 * columns, channels)[:, : shape[1], : shape[2]],)


_max_pool_cpu.defvjp(_max_pool_fwd, _max_pool_bwd)
