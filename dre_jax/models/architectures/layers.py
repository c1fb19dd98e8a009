"""Layers that the built-in networks share."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax import Array

from dre_jax.core.errors import UserError
from dre_jax.core.types import Variables
from dre_jax.models.architectures.backbone import HEAD_NAME
from dre_jax.models.ops.convolution import convolve

_EPSILON = 1e-5
_MOMENTUM = 0.1


@jax.custom_jvp
def relu(x: Array) -> Array:
    return jnp.maximum(x, 0)


# The derivative uses the output, which the next layer stores anyway, so the input is no residual.
relu.defjvps(lambda dx, y, x: jnp.where(y > 0, dx, 0))


def gelu(x: Array) -> Array:
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


class Conv(nn.Module):
    """A convolution with a bias."""

    features: int
    size: int = 3
    stride: int = 1

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = (self.size, self.size, x.shape[-1], self.features)
        kernel = self.param("kernel", nn.initializers.he_normal(), shape)
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        return convolve(x, kernel.astype(x.dtype), self.stride) + bias.astype(x.dtype)


class ConvNorm(nn.Module):
    """A convolution and a batch normalization. Frozen statistics are folded into the kernel."""

    features: int
    size: int
    stride: int = 1

    @nn.compact
    def __call__(self, x: Array, use_batch_stats: bool) -> Array:
        shape = (self.size, self.size, x.shape[-1], self.features)
        kernel = self.param("kernel", nn.initializers.he_normal(), shape)
        scale = self.param("scale", nn.initializers.ones, (self.features,))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        mean = self.variable("batch_stats", "mean", jnp.zeros, self.features)
        var = self.variable("batch_stats", "var", jnp.ones, self.features)
        if not use_batch_stats:
            gain = scale * jax.lax.rsqrt(var.value + _EPSILON)
            y = convolve(x, (kernel * gain).astype(x.dtype), self.stride)
            return y + (bias - gain * mean.value).astype(x.dtype)

        y = convolve(x, kernel.astype(x.dtype), self.stride).astype(scale.dtype)
        batch_mean, batch_var = jnp.mean(y, (0, 1, 2)), jnp.var(y, (0, 1, 2))
        sample_count = y.size // self.features
        mean.value += _MOMENTUM * (batch_mean - mean.value)
        var.value += _MOMENTUM * (batch_var * sample_count / max(sample_count - 1, 1) - var.value)
        gain = scale * jax.lax.rsqrt(batch_var + _EPSILON)
        return ((y - batch_mean) * gain + bias).astype(x.dtype)


def apply_dense(x: Array, features: int, name: str, use_bias: bool = True) -> Array:
    """Applies a dense layer in the dtype of `x`, as one two-dimensional matrix product."""
    layer = nn.Dense(features, use_bias, dtype=x.dtype, name=name)
    return layer(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], features)


def apply_layer_norm(x: Array, epsilon: float, name: str) -> Array:
    return nn.LayerNorm(epsilon, dtype=x.dtype, use_fast_variance=False, name=name)(x)


def normalize_images(x: Array, mean: Sequence[float], std: Sequence[float]) -> Array:
    return (x - jnp.array(mean)) / jnp.array(std)


def promote_to_float32(x: Array) -> Array:
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def pool_features(x: Array) -> Array:
    """Applies global average pooling in at least float32."""
    return jnp.mean(promote_to_float32(x), (1, 2))


def extract_patches(x: Array, size: int) -> Array:
    """Returns the disjoint patches of `[N, H, W, C]` as `[N, H // size, W // size, size^2 * C]`.

    A remainder at the bottom and the right is dropped, as by a strided convolution.
    """
    batch_size, height, width, _ = x.shape
    rows, columns = height // size, width // size
    if not (rows and columns):
        raise UserError(
            f"The image is too small for the model: a layer with a stride of {size} receives "
            f"{height} x {width} positions. Increase the image size (data.image_size)."
        )
    x = x[:, : rows * size, : columns * size].reshape(batch_size, rows, size, columns, -1)
    return x.swapaxes(2, 3).reshape(batch_size, rows, columns, -1)


def init_transformer_variables(
    module: nn.Module, seed: int, image_size: int, pretrained: bool
) -> Variables:
    """Returns the variables of `module.init`, or with `pretrained` zeros and a random head."""
    key, example = jax.random.key(seed), jnp.zeros((1, image_size, image_size, 3))
    if not pretrained:
        return jax.jit(module.init)(key, example)

    def init_leaf(path: tuple, leaf: Array) -> Array | np.ndarray:
        if path[1:] == (HEAD_NAME, "kernel"):
            return 0.02 * jax.random.normal(key, leaf.shape)
        return np.zeros(leaf.shape, np.float32)

    return traverse_util.path_aware_map(init_leaf, jax.eval_shape(module.init, key, example))
