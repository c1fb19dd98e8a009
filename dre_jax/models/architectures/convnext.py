"""ConvNeXt (Liu et al., 2022)."""

import flax.linen as nn
from jax import Array

from dre_jax.core.types import Variables
from dre_jax.models.architectures import layers
from dre_jax.models.architectures.backbone import IMAGENET_MEAN, IMAGENET_STD, Backbone, Features
from dre_jax.models.architectures.layers import apply_dense, apply_layer_norm
from dre_jax.models.ops.depthwise import convolve_depthwise

_EPSILON = 1e-6
_KERNEL_INIT = nn.initializers.normal(0.02)


class PatchConv(nn.Module):
    """A convolution whose stride equals its kernel size."""

    features: int
    size: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = (self.size, self.size, x.shape[-1], self.features)
        kernel = self.param("kernel", _KERNEL_INIT, shape).astype(x.dtype)
        bias = self.param("bias", nn.initializers.zeros, (self.features,)).astype(x.dtype)
        return layers.extract_patches(x, self.size) @ kernel.reshape(-1, self.features) + bias


class DepthwiseConv(nn.Module):
    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = self.param("kernel", _KERNEL_INIT, (7, 7, 1, x.shape[-1])).astype(x.dtype)
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:]).astype(x.dtype)
        return convolve_depthwise(x, kernel) + bias


class Block(nn.Module):
    @nn.compact
    def __call__(self, x: Array) -> Array:
        width = x.shape[-1]
        y = apply_layer_norm(DepthwiseConv(name="depthwise")(x), _EPSILON, "norm")
        y = apply_dense(layers.gelu(apply_dense(y, 4 * width, "expand")), width, "contract")
        scale = self.param("layer_scale", nn.initializers.constant(1e-6), (width,))
        return x + scale.astype(x.dtype) * y


class Stage(nn.Module):
    width: int
    depth: int
    downsample: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        if self.downsample:
            x = apply_layer_norm(x, _EPSILON, "downsample_norm")
            x = PatchConv(self.width, 2, name="downsample")(x)
        for index in range(self.depth):
            x = Block(name=f"block{index}")(x)
        return x


class ConvNeXt(Backbone):
    """A ConvNeXt. The defaults are ConvNeXt-T.

    Attributes:
        depths: The block count of each stage.
        widths: The channel count of each stage.
        epsilon: That of the layer normalization after pooling.
    """

    depths: tuple[int, ...] = (3, 3, 9, 3)
    widths: tuple[int, ...] = (96, 192, 384, 768)
    patch_size: int = 4
    epsilon: float = _EPSILON
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD

    def compute_features(self, x: Array, train: bool) -> Features:
        x = self.cast_input(layers.normalize_images(x, self.mean, self.std))
        x = PatchConv(self.widths[0], self.patch_size, name="stem")(x)
        x = apply_layer_norm(x, _EPSILON, "stem_norm")
        for index, (depth, width) in enumerate(zip(self.depths, self.widths, strict=True)):
            x = Stage(width, depth, index > 0, name=f"stage{index}")(x)
        return Features(apply_layer_norm(layers.pool_features(x), self.epsilon, "norm"), x)

    def get_default_layer(self) -> str:
        return f"stage{len(self.depths) - 1}"

    def init_variables(self, seed: int, channels: int, pretrained: bool) -> Variables:
        image_size = self.patch_size << len(self.depths)
        return layers.init_transformer_variables(self, seed, image_size, pretrained)
