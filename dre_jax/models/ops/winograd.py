"""3 x 3 convolution by Winograd's F(4 x 4, 3 x 3), with a quarter of the multiplications.

Lavin and Gray, "Fast algorithms for convolutional neural networks", 2016. The transforms are
memory-bound, so each is written in the form with the fewest copies.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_INPUT_TRANSFORM = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_KERNEL_TRANSFORM = (
    np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
)
_OUTPUT_TRANSFORM = np.array(
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)


def count_tiles(height: int, width: int) -> tuple[int, int]:
    return -(-height // 4), -(-width // 4)


def _apply_transform(matrix: np.ndarray, tiles: Array) -> Array:
    """Computes `M X M^T` over the two leading axes, as one product with `kron(M, M)`."""
    kronecker = jnp.asarray(np.kron(matrix, matrix), tiles.dtype)
    return kronecker @ tiles.reshape(kronecker.shape[1], -1)


def _transform_tiles(matrix: np.ndarray, x: Array) -> Array:
    """Computes `M X M^T` for the tiles of `[N, H, W, C]` at stride 4, as `[36, tiles, C]`.

    Sums of strided slices extract and transform the tiles in one pass per axis.
    """
    _, height, width, channels = x.shape
    rows, columns = count_tiles(height, width)
    tile_size = matrix.shape[1]
    padding = (tile_size - 4) // 2
    bottom, right = 4 * rows - height + padding, 4 * columns - width + padding
    x = jnp.pad(x, ((0, 0), (padding, bottom), (padding, right), (0, 0)))
    for tile_count in (columns, rows):  # Each pass prepends an axis, so the rows become axis 2.
        taps = [
            jax.lax.slice_in_dim(x, i, i + 4 * tile_count - 3, 4, axis=2) for i in range(tile_size)
        ]
        x = jnp.stack(
            [sum(int(m) * tap for m, tap in zip(row, taps, strict=True) if m) for row in matrix]
        )
    return x.reshape(36, -1, channels)


def convolve(x: Array, kernel: Array) -> Array:
    """Convolves `[N, H, W, C]` with `[3, 3, C, K]` at stride 1, with a zero padding of 1."""
    batch_size, height, width, channels = x.shape
    rows, columns = count_tiles(height, width)
    products = _transform_tiles(_INPUT_TRANSFORM, x) @ _apply_transform(
        _KERNEL_TRANSFORM, kernel
    ).reshape(36, channels, -1)
    y = _apply_transform(_OUTPUT_TRANSFORM, products).reshape(4, 4, batch_size, rows, columns, -1)
    y = y.transpose(2, 3, 0, 4, 1, 5).reshape(batch_size, 4 * rows, 4 * columns, -1)
    return y[:, :height, :width]


def compute_kernel_gradient(x: Array, dy: Array) -> Array:
    """Computes the kernel gradient from the input `x` and the output gradient `dy`.

    The overlapping tiles are extracted from `dy`, because the input gradient also uses them. `x`
    is then the only residual of the forward pass.
    """
    products = _transform_tiles(_OUTPUT_TRANSFORM.T, x).mT @ _transform_tiles(_INPUT_TRANSFORM, dy)
    return _apply_transform(_KERNEL_TRANSFORM.T[::-1], products).reshape(3, 3, *products.shape[1:])
