"""A small convolutional network, for the demo and for quick experiments."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from dre_jax.core.types import Variables
from dre_jax.models.architectures.backbone import Backbone, Features
from dre_jax.models.architectures.layers import Conv, pool_features, relu


class ConvLayer(nn.Module):
    features: int
    stride: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return relu(Conv(self.features, stride=self.stride, name="conv")(x))


class SmallCNN(Backbone):
    width: int = 16
    depth: int = 4

    def compute_features(self, x: Array, train: bool) -> Features:
        x = self.cast_input(4 * x - 2)
        for index in range(self.depth):
            features, stride = self.width << min(index, 2), 2 if index in (1, 2) else 1
            x = ConvLayer(features, stride, name=f"layer{index + 1}")(x)
        return Features(pool_features(x), x)

    def get_default_layer(self) -> str:
        return f"layer{self.depth}"

    def init_variables(self, seed: int, channels: int, pretrained: bool) -> Variables:
        return jax.jit(self.init)(jax.random.key(seed), jnp.zeros((1, 8, 8, channels)))
