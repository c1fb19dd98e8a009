"""Networks for standardized predictors: an MLP for table rows and a U-Net for grid patches."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from dre_jax.core.types import Variables
from dre_jax.models.architectures.backbone import Backbone, Features
from dre_jax.models.architectures.layers import Conv, relu


class HiddenLayer(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        # SiLU is smooth; ReLU's input gradients are discontinuous between similar rows.
        return nn.silu(nn.Dense(self.width, dtype=x.dtype, name="dense")(x))


class MLP(Backbone):
    width: int = 64
    depth: int = 2

    def compute_features(self, x: Array, train: bool) -> Features:
        x = self.cast_input(x)
        for index in range(self.depth):
            x = HiddenLayer(self.width, name=f"layer{index + 1}")(x)
        return Features(x, x)

    def get_default_layer(self) -> str:
        return f"layer{self.depth}"

    def init_variables(self, seed: int, channels: int, pretrained: bool) -> Variables:
        return jax.jit(self.init)(jax.random.key(seed), jnp.zeros((1, channels)))


class DoubleConv(nn.Module):
    features: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for name in ("conv1", "conv2"):
            x = relu(Conv(self.features, name=name)(x))
        return x


class UNet(Backbone):
    width: int = 32
    depth: int = 3

    def compute_features(self, x: Array, train: bool) -> Features:
        # Masked cells are zero already; the product also makes their attribution zero.
        land_mask = jax.lax.stop_gradient(x[..., -1:])
        x = self.cast_input(jnp.concatenate([land_mask * x[..., :-1], land_mask], -1))
        skips = []
        for level in range(self.depth - 1):
            skips.append(DoubleConv(self.width << level, name=f"down{level + 1}")(x))
            batch_size, height, width, channels = skips[-1].shape
            x = skips[-1].reshape(batch_size, height // 2, 2, width // 2, 2, channels).max((2, 4))
        x = DoubleConv(self.width << (self.depth - 1), name="bottom")(x)
        for level in reversed(range(self.depth - 1)):
            # A 2 x 2 transposed convolution at stride 2: four interleaved outputs per cell.
            x = Conv(4 * (self.width << level), 1, name=f"spread{level + 1}")(x)
            x = x.reshape(*x.shape[:3], 2, 2, -1).swapaxes(2, 3).reshape(skips[level].shape)
            x = jnp.concatenate([skips[level], x], -1)
            x = DoubleConv(self.width << level, name=f"up{level + 1}")(x)
        return Features(x, x)

    def get_default_layer(self) -> str:
        return "up1" if self.depth > 1 else "bottom"

    def init_variables(self, seed: int, channels: int, pretrained: bool) -> Variables:
        key = jax.random.key(seed, impl="rbg")  # It compiles in half the time of threefry.
        return jax.jit(self.init)(key, jnp.zeros((1, 2**self.depth, 2**self.depth, channels)))
