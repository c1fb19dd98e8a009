"""Multi-head attention that is differentiable to any order, which fused kernels are not."""

import jax
import jax.numpy as jnp
from jax import Array


def compute_attention(
    query: Array, key: Array, value: Array, num_heads: int
) -> tuple[Array, Array]:
    """Computes scaled dot-product attention for arrays `[N, T, num_heads * head_width]`.

    Returns:
        The outputs, shaped as `query`, and the first query's weights `[N, T]`, averaged over heads.
    """
    shape = query.shape
    query, key, value = (
        x.reshape(*x.shape[:2], num_heads, -1).swapaxes(1, 2) for x in (query, key, value)
    )
    query *= query.shape[-1] ** -0.5
    softmax_dtype = jnp.promote_types(query.dtype, jnp.float32)

    def compute_weights(queries: Array) -> Array:
        return jax.nn.softmax((queries @ key.mT).astype(softmax_dtype))

    outputs = compute_weights(query).astype(value.dtype) @ value
    # A separate product, so that the compiler can fuse the full one without storing its weights.
    first_weights = compute_weights(query[:, :, :1]).mean((1, 2))
    return outputs.swapaxes(1, 2).reshape(shape), first_weights
