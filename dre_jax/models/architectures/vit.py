"""One Vision Transformer (Dosovitskiy et al., 2021) for ViT, DINOv2, CLIP and SigLIP."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from dre_jax.core.errors import UserError
from dre_jax.core.types import Variables
from dre_jax.models.architectures import layers
from dre_jax.models.architectures.backbone import Backbone, Features
from dre_jax.models.architectures.layers import apply_dense, apply_layer_norm
from dre_jax.models.ops.attention import compute_attention
from dre_jax.models.ops.interpolation import resize_bicubic

_HEAD_WIDTH = 64
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": layers.gelu,
    "gelu_pytorch_tanh": functools.partial(nn.gelu, approximate=True),
    "gelu_new": functools.partial(nn.gelu, approximate=True),
    "quick_gelu": lambda x: x * nn.sigmoid(1.702 * x),
    "swiglu": lambda x: nn.silu(x[..., : x.shape[-1] // 2]) * x[..., x.shape[-1] // 2 :],
}


class Identity(nn.Module):
    def __call__(self, x: Array) -> Array:
        return x


def _expose_patches(tokens: Array, grid_shape: tuple[int, int], name: str) -> Array:
    """Passes the patch tokens, as a grid, through a layer `name` for class activation maps."""
    batch_size, token_count, width = tokens.shape
    prefix_count = token_count - grid_shape[0] * grid_shape[1]
    grid = Identity(name=name)(tokens[:, prefix_count:].reshape(batch_size, *grid_shape, width))
    return jnp.concatenate([tokens[:, :prefix_count], grid.reshape(batch_size, -1, width)], 1)


class TransformerLayer(nn.Module):
    """The fields and sublayers that a block and attention pooling share."""

    num_heads: int
    mlp_width: int
    activation: str
    epsilon: float

    def apply_attention(self, queries: Array, tokens: Array) -> tuple[Array, Array]:
        width = tokens.shape[-1]
        outputs, weights = compute_attention(
            apply_dense(queries, width, "query"),
            apply_dense(tokens, width, "key"),
            apply_dense(tokens, width, "value"),
            self.num_heads,
        )
        return apply_dense(outputs, width, "attended"), weights

    def apply_mlp(self, x: Array) -> Array:
        hidden = apply_dense(
            apply_layer_norm(x, self.epsilon, "layernorm_after"), self.mlp_width, "expand"
        )
        return apply_dense(ACTIVATIONS[self.activation](hidden), x.shape[-1], "contract")


class Block(TransformerLayer):
    """A pre-norm block. Returns the tokens, and the attention weights of the first token."""

    layer_scale: bool

    @nn.compact
    def __call__(self, x: Array, grid_shape: tuple[int, int]) -> tuple[Array, Array]:
        y = apply_layer_norm(x, self.epsilon, "layernorm_before")
        y = _expose_patches(y, grid_shape, "patches")
        y, weights = self.apply_attention(y, y)
        x += self.scale_residual(y, "attention_scale")
        return x + self.scale_residual(self.apply_mlp(x), "mlp_scale"), weights

    def scale_residual(self, x: Array, name: str) -> Array:
        if not self.layer_scale:
            return x
        return x * self.param(name, nn.initializers.ones, x.shape[-1:]).astype(x.dtype)


class AttentionPool(TransformerLayer):
    """SigLIP's pooling: a learned query attends to the tokens (Zhai et al., 2023)."""

    @nn.compact
    def __call__(self, tokens: Array) -> tuple[Array, Array]:
        batch_size, _, width = tokens.shape
        probe = self.param("probe", nn.initializers.normal(0.02), (1, 1, width))
        x, weights = self.apply_attention(jnp.broadcast_to(probe, (batch_size, 1, width)), tokens)
        return (x + self.apply_mlp(x))[:, 0], weights


class ViT(Backbone):
    """A Vision Transformer. The defaults are ViT-B/16.

    Attributes:
        num_heads: The number of attention heads; 0 gives heads of 64 channels.
        mlp_width: The output size of the MLP's first layer; 0 gives `4 * width`.
        grid_size: The side of the square grid of stored position embeddings.
        antialias: The variant of bicubic interpolation that resizes the position embeddings.
        class_token: Whether there is a class token. Without one, there is an `AttentionPool`.
        class_position: Whether the position embeddings include one for the class token.
        mask_token: Whether there is a mask token. It is unused, and only stored for exports.
        pre_norm: Whether the embeddings have no bias and are normalized, as in CLIP.
        pooling: `"class"` (the class token or the `AttentionPool`), `"mean"` (of the patch tokens),
            `"class_and_mean"` (concatenated) or `"unnormalized_mean"` (before the final norm).
        projection_width: The size of CLIP's image embedding, or 0 for no projection.
    """

    width: int = 768
    depth: int = 12
    num_heads: int = 0
    mlp_width: int = 0
    patch_size: int = 16
    grid_size: int = 14
    antialias: bool = True
    activation: str = "gelu"
    epsilon: float = 1e-12
    class_token: bool = True
    class_position: bool = True
    num_registers: int = 0
    mask_token: bool = False
    layer_scale: bool = False
    pre_norm: bool = False
    pooling: str = "class"
    projection_width: int = 0
    mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    std: tuple[float, ...] = (0.5, 0.5, 0.5)

    def compute_features(
        self, x: Array, train: bool, token_indices: Array | None = None
    ) -> Features:
        if not self.num_heads and self.width % _HEAD_WIDTH:
            raise UserError(f"A ViT's width must be a multiple of {_HEAD_WIDTH}, got {self.width}.")
        layer_fields = (
            self.num_heads or self.width // _HEAD_WIDTH,
            self.mlp_width or 4 * self.width,
            self.activation,
            self.epsilon,
        )
        x, grid_shape = self.embed_tokens(x, token_indices)
        for index in range(self.depth):
            x, weights = Block(*layer_fields, self.layer_scale, name=f"block{index}")(x, grid_shape)
        x = layers.promote_to_float32(x)
        tokens = _expose_patches(apply_layer_norm(x, self.epsilon, "norm"), grid_shape, "patches")
        if self.class_token:
            summary = tokens[:, 0]
        else:
            summary, weights = AttentionPool(*layer_fields, name="pool")(tokens)
        prefix_count = self.class_token + self.num_registers
        patches = tokens[:, prefix_count:]
        match self.pooling:
            case "class":
                pooled = summary
            case "class_and_mean":
                pooled = jnp.concatenate([summary, patches.mean(1)], -1)
            case "mean":
                pooled = patches.mean(1)
            case "unnormalized_mean":
                pooled = x[:, prefix_count:].mean(1)
        if self.projection_width:
            pooled = apply_dense(pooled, self.projection_width, "projection", use_bias=False)
        return Features(
            pooled,
            patches.reshape(len(x), *grid_shape, self.width),
            weights[:, prefix_count:].reshape(len(x), *grid_shape),
        )

    def embed_tokens(self, x: Array, token_indices: Array | None) -> tuple[Array, tuple[int, int]]:
        """Returns the class, register and patch tokens `[N, T, C]`, and the patch grid's shape."""
        x = self.cast_input(layers.normalize_images(x, self.mean, self.std))
        x = layers.extract_patches(x, self.patch_size)
        batch_size, rows, columns, _ = x.shape
        init_fn = nn.initializers.normal(0.02)
        prefix = jnp.zeros((1, 0, self.width))
        if self.class_token:
            prefix = self.param("class_token", init_fn, (1, 1, self.width))
        offset = int(self.class_token and self.class_position)
        positions = self.param("positions", init_fn, (1, offset + self.grid_size**2, self.width))
        if offset:
            prefix += positions[:, :1]
        if self.num_registers:
            registers = self.param("registers", init_fn, (1, self.num_registers, self.width))
            prefix = jnp.concatenate([prefix, registers], 1)
        if self.mask_token:
            self.param("mask_token", nn.initializers.zeros, (1, self.width))
        positions = positions[0, offset:].reshape(self.grid_size, self.grid_size, self.width)
        positions = resize_bicubic(positions, rows, columns, self.antialias).reshape(-1, self.width)
        x = x.reshape(batch_size, rows * columns, -1)
        if token_indices is not None:
            x = jnp.take_along_axis(x, token_indices[..., None], 1)
            positions, rows, columns = positions[token_indices], token_indices.shape[1], 1
        x = apply_dense(x, self.width, "embedding", use_bias=not self.pre_norm)
        prefix = jnp.broadcast_to(prefix, (batch_size, *prefix.shape[1:]))
        x = jnp.concatenate([prefix, x + positions], 1).astype(x.dtype)
        if self.pre_norm:
            x = apply_layer_norm(x, self.epsilon, "embedding_norm")
        return x, (rows, columns)

    def get_default_layer(self) -> str:
        # If the head reads the class token or skips the norm, the final patches have no gradient.
        if self.class_token and self.pooling != "mean":
            return f"block{self.depth - 1}.patches"
        return "patches"

    def init_variables(self, seed: int, channels: int, pretrained: bool) -> Variables:
        return layers.init_transformer_variables(self, seed, self.patch_size, pretrained)
