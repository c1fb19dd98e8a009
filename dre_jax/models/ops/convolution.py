"""The convolution that all models use.

Accelerators use XLA's native operation. On a CPU its gradients reach a fraction of the peak
throughput, so there the same function is expressed in faster operations. Every implementation
supports reverse-mode differentiation of any order.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from dre_jax.models.ops import winograd


def convolve(x: Array, kernel: Array, stride: int = 1) -> Array:
    """Convolves `[N, H, W, C]` with an odd `[k, k, C, K]`, padded by `k // 2` as PyTorch pads."""
    if jax.default_backend() != "cpu":
        return convolve_native(x, kernel, stride)
    if kernel.shape[0] == 1:
        x = x[:, ::stride, ::stride]
        return (_flatten_to_matrix(x) @ _flatten_to_matrix(kernel)).reshape(*x.shape[:-1], -1)
    return _convolve_cpu(x, kernel, stride)


def convolve_native(x: Array, kernel: Array, stride: int = 1) -> Array:
    padding = kernel.shape[0] // 2
    return _convolve_padded(x, kernel, stride, [(padding, padding)] * 2)


def _convolve_padded(x: Array, kernel: Array, stride: int, padding: list[tuple[int, int]]) -> Array:
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def _flatten_to_matrix(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])


def _transpose_kernel(kernel: Array) -> Array:
    """Returns the kernel of the transposed convolution: flipped, with its channel axes swapped."""
    return kernel[::-1, ::-1].swapaxes(2, 3)


def _should_use_winograd(x: Array, kernel: Array, stride: int) -> bool:
    """Whether the channel and tile counts amortize the transforms, and the dtype is precise."""
    rows, columns = winograd.count_tiles(*x.shape[1:3])
    return (
        (kernel.shape[0], stride) == (3, 1)
        and x.dtype.itemsize >= 4
        and min(kernel.shape[2:]) >= 32
        and len(x) * rows * columns >= kernel.shape[2] // 32
    )


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _convolve_cpu(x: Array, kernel: Array, stride: int) -> Array:
    if _should_use_winograd(x, kernel, stride):
        return winograd.convolve(x, kernel)
    return convolve_native(x, kernel, stride)


def _compute_input_gradient(dy: Array, kernel: Array, stride: int, shape: tuple[int, ...]) -> Array:
    """Computes the input gradient as a forward convolution with the transposed kernel.

    At a stride `s`, each of the `s x s` pixel phases uses a subset of the kernel. They are
    computed as channels and interleaved, so that no zeros are multiplied.
    """
    if stride == 1:
        return _convolve_cpu(dy, _transpose_kernel(kernel), 1)
    size, _, channels, features = kernel.shape
    leading_zeros = -(size // 2) % stride
    tap_count = -(-(leading_zeros + size) // stride)
    kernel_padding = (leading_zeros, tap_count * stride - leading_zeros - size)
    phases = jnp.pad(kernel, (kernel_padding, kernel_padding, (0, 0), (0, 0)))
    phases = phases.reshape(tap_count, stride, tap_count, stride, channels, features)[::-1, :, ::-1]
    phases = phases.transpose(0, 2, 5, 1, 3, 4).reshape(tap_count, tap_count, features, -1)
    trailing_padding = (size // 2 + leading_zeros) // stride
    dx = _convolve_padded(dy, phases, 1, [(tap_count - 1 - trailing_padding, trailing_padding)] * 2)
    batch_size, rows, columns, _ = dx.shape
    dx = dx.reshape(batch_size, rows, columns, stride, stride, channels).swapaxes(2, 3)
    return dx.reshape(batch_size, rows * stride, columns * stride, channels)[
        :, : shape[1], : shape[2]
    ]


def _compute_kernel_gradient(x: Array, dy: Array, kernel: Array, stride: int) -> Array:
    if _should_use_winograd(x, kernel, stride):
        return winograd.compute_kernel_gradient(x, dy)
    if stride == 1 and x.shape[-1] > dy.shape[-1]:  # Extract patches with fewer channels.
        return _transpose_kernel(_compute_kernel_gradient(dy, x, _transpose_kernel(kernel), 1))
    size = kernel.shape[0]
    x = jnp.pad(x, ((0, 0), *[(size // 2, size // 2)] * 2, (0, 0)))
    for axis in (2, 1):
        extent = (dy.shape[axis] - 1) * stride + 1
        taps = [jax.lax.slice_in_dim(x, i, i + extent, stride, axis) for i in range(size)]
        x = jnp.concatenate(taps, -1)
    return (_flatten_to_matrix(x).T @ _flatten_to_matrix(dy)).reshape(kernel.shape)


def _convolve_fwd(x: Array, kernel: Array, stride: int) -> tuple[Array, tuple[Array, Array]]:
    return _convolve_cpu(x, kernel, stride), (x, kernel)


def _convolve_bwd(stride: int, residuals: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    x, kernel = residuals
    return _compute_input_gradient(dy, kernel, stride, x.shape), _compute_kernel_gradient(
        x, dy, kernel, stride
    )


_convolve_cpu.defvjp(_convolve_fwd, _convolve_bwd)
