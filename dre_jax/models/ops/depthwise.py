"""Depthwise convolution. XLA's grouped convolution is about 20 times slower on a CPU."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def convolve_depthwise(x: Array, kernel: Array) -> Array:
    """Convolves each channel of `[N, H, W, C]` with an odd `[k, k, 1, C]`, padded by `k // 2`."""
    if jax.default_backend() == "cpu":
        return _convolve_cpu(x, kernel)
    return convolve_depthwise_native(x, kernel)


def convolve_depthwise_native(x: Array, kernel: Array) -> Array:
    layouts = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(
        x, kernel, (1, 1), "SAME", dimension_numbers=layouts, feature_group_count=x.shape[-1]
    )


@jax.custom_vjp
def _convolve_cpu(x: Array, kernel: Array) -> Array:
    """Sums shifted products, which XLA fuses into one loop."""
    (_, height, width, _), size = x.shape, len(kernel)
    padded = jnp.pad(x, ((0, 0), *[(size // 2, size // 2)] * 2, (0, 0)))
    total = jnp.zeros(x.shape, jnp.promote_types(x.dtype, jnp.float32))
    for i, j in np.ndindex(size, size):
        total += padded[:, i : i + height, j : j + width] * kernel[i, j]
    return total.astype(x.dtype)


def _compute_kernel_gradient(x: Array, dy: Array, size: int) -> Array:
    """Correlates all pairs of columns in a matrix product, then sums its diagonals."""
    _, height, width, _ = x.shape
    padded = jnp.pad(x, ((0, 0), (size // 2, size // 2), (0, 0), (0, 0)))
    shifted = jnp.stack([padded[:, i : i + height] for i in range(size)])
    correlations = jnp.einsum("inhvc,nhwc->civw", shifted, dy)
    diagonals = np.stack([np.eye(width, k=size // 2 - j) for j in range(size)])
    return jnp.einsum("civw,jvw->ijc", correlations, diagonals.astype(x.dtype))[:, :, None]


def _convolve_fwd(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    return _convolve_cpu(x, kernel), (x, kernel)


def _convolve_bwd(residuals: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    x, kernel = residuals
    return _convolve_cpu(dy, kernel[::-1, ::-1]), _compute_kernel_gradient(x, dy, len(kernel))


_convolve_cpu.defvjp(_convolve_fwd, _convolve_bwd)
