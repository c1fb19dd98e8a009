"""ResNets with torchvision's architecture (v1.5) and layer names (He et al., 2016)."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax import Array

from dre_jax.core.types import Variables
from dre_jax.models.architectures.backbone import (
    HEAD_NAME,
    IMAGENET_MEAN,
    IMAGENET_STD,
    Backbone,
    Features,
)
from dre_jax.models.architectures.layers import ConvNorm, normalize_images, pool_features, relu
from dre_jax.models.ops.pooling import max_pool

_WIDTHS = (64, 128, 256, 512)
VARIANTS: dict[str, dict[str, Any]] = {
    name: {"depths": depths, "widths": [scale * width for width in _WIDTHS], "expansion": expansion}
    for name, (depths, scale, expansion) in {
        "resnet18": ([2, 2, 2, 2], 1, 1),
        "resnet26": ([2, 2, 2, 2], 1, 4),
        "resnet34": ([3, 4, 6, 3], 1, 1),
        "resnet50": ([3, 4, 6, 3], 1, 4),
        "resnet101": ([3, 4, 23, 3], 1, 4),
        "resnet152": ([3, 8, 36, 3], 1, 4),
        "wide_resnet50_2": ([3, 4, 6, 3], 2, 2),
        "wide_resnet101_2": ([3, 4, 23, 3], 2, 2),
    }.items()
}


class Block(nn.Module):
    width: int
    stride: int
    expansion: int

    @nn.compact
    def __call__(self, x: Array, use_batch_stats: bool) -> Array:
        width, stride = self.width, self.stride
        if self.expansion > 1:
            convolutions = [(width, 1, 1), (width, 3, stride), (self.expansion * width, 1, 1)]
        else:
            convolutions = [(width, 3, stride), (width, 3, 1)]
        y = x
        for index, arguments in enumerate(convolutions):
            layer = ConvNorm(*arguments, name=f"conv{index + 1}")
            y = layer(relu(y) if index else y, use_batch_stats)
        if x.shape != y.shape or stride > 1:
            x = ConvNorm(y.shape[-1], 1, stride, name="downsample")(x, use_batch_stats)
        return relu(x + y)


class Stage(nn.Module):
    width: int
    stride: int
    depth: int
    expansion: int

    @nn.compact
    def __call__(self, x: Array, use_batch_stats: bool) -> Array:
        for index in range(self.depth):
            stride = 1 if index else self.stride
            x = Block(self.width, stride, self.expansion, name=str(index))(x, use_batch_stats)
        return x


class ResNet(Backbone):
    """A residual network.

    Attributes:
        depths: The block count of each stage.
        widths: The channel count of each stage's 3 x 3 convolutions.
        expansion: 1 for basic blocks, or the ratio of a bottleneck block's output to its width.
        live_batch_norm: Whether training uses and updates batch statistics.
    """

    depths: tuple[int, ...] = (2, 2, 2, 2)
    widths: tuple[int, ...] = _WIDTHS
    expansion: int = 1
    stem_width: int = 64
    live_batch_norm: bool = False
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD

    def compute_features(self, x: Array, train: bool) -> Features:
        use_batch_stats = train and self.live_batch_norm
        x = self.cast_input(normalize_images(x, self.mean, self.std))
        # ReLU commutes with max pooling, whose output has a quarter of the pixels.
        x = relu(max_pool(ConvNorm(self.stem_width, 7, 2, name="conv1")(x, use_batch_stats)))
        for index, (depth, width) in enumerate(zip(self.depths, self.widths, strict=True)):
            stage = Stage(width, 2 if index else 1, depth, self.expansion, name=f"layer{index + 1}")
            x = stage(x, use_batch_stats)
        return Features(pool_features(x), x)

    def get_default_layer(self) -> str:
        return f"layer{len(self.depths)}"

    def is_repeatable(self) -> bool:
        return not (self.live_batch_norm or self.dropout)

    def init_variables(self, seed: int, channels: int, pretrained: bool) -> Variables:
        """Samples PyTorch's initialization on the host: `init` takes seconds to compile."""
        rng = np.random.default_rng(seed)

        def init_leaf(path: tuple, leaf: Array) -> np.ndarray:
            if path[1:] == (HEAD_NAME, "kernel"):
                samples = rng.uniform(-1, 1, leaf.shape)
                return (samples / math.sqrt(leaf.shape[0])).astype(np.float32)
            if path[-1] == "kernel":
                fan_out = leaf.size / leaf.shape[2]
                deviation = np.float32(math.sqrt(2 / fan_out))
                return rng.standard_normal(leaf.shape, np.float32) * deviation
            return np.full(leaf.shape, path[-1] in ("scale", "var"), np.float32)

        shapes = jax.eval_shape(self.init, jax.random.key(0), jnp.zeros((1, 32, 32, 3)))
        return traverse_util.path_aware_map(init_leaf, shapes)


def infer_config(variables: Variables) -> dict[str, Any] | None:
    """Returns the fields of the four-stage `ResNet` that has these variables, if there is one."""
    params = variables["params"]
    if set(params.get("conv1", {})) != {"kernel", "scale", "bias"} or "layer4" not in params:
        return None
    stages = [params[f"layer{index}"] for index in range(1, 5)]
    widths = [len(stage["0"]["conv1"]["bias"]) for stage in stages]
    first_block = stages[0]["0"]
    return {
        "depths": [len(stage) for stage in stages],
        "widths": widths,
        "expansion": len(first_block.get("conv3", first_block["conv1"])["bias"]) // widths[0],
        "stem_width": len(params["conv1"]["bias"]),
        "mean": IMAGENET_MEAN,
        "std": IMAGENET_STD,
    }
