"""Bicubic interpolation that matches `torch.nn.functional.interpolate`."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_KEYS_COEFFICIENT = -0.75


def _make_bicubic_matrix(input_size: int, output_size: int) -> np.ndarray:
    """Returns `[output_size, input_size]` weights of Keys' kernel, with replicated edges."""
    centers = (np.arange(output_size)[:, None] + 0.5) * input_size / output_size - 0.5
    indices = np.floor(centers).astype(int) + np.arange(-1, 3)
    distance, a = np.abs(centers - indices), _KEYS_COEFFICIENT
    weights = np.where(
        distance <= 1,
        ((a + 2) * distance - (a + 3)) * distance**2 + 1,
        a * (((distance - 5) * distance + 8) * distance - 4),
    )
    return np.einsum("ot,oti->oi", weights, np.eye(input_size)[indices.clip(0, input_size - 1)])


def resize_bicubic(x: Array, rows: int, columns: int, antialias: bool) -> Array:
    """Resizes `[H, W, C]` to `[rows, columns, C]`.

    With `antialias`, PyTorch and JAX both use Keys' kernel with the coefficient -0.5. Without it,
    PyTorch uses -0.75, which `jax.image.resize` does not offer.
    """
    if antialias or x.shape[:2] == (rows, columns):
        return jax.image.resize(x, (rows, columns, x.shape[-1]), "bicubic")
    row_matrix = jnp.asarray(_make_bicubic_matrix(x.shape[0], rows), x.dtype)
    column_matrix = jnp.asarray(_make_bicubic_matrix(x.shape[1], columns), x.dtype)
    return jnp.einsum("ih,jw,hwc->ijc", row_matrix, column_matrix, x, precision="highest")
