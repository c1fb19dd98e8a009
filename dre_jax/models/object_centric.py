"""A classifier on a self-supervised ViT that finds the object, and pools or crops to it."""

import functools

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from dre_jax.augmentation.geometric import Windows, crop_windows
from dre_jax.core import foreground
from dre_jax.core.errors import lookup_choice
from dre_jax.core.types import Model, Variables
from dre_jax.models.adapters.linen import from_linen
from dre_jax.models.architectures.backbone import HEAD_NAME, Backbone, Features
from dre_jax.models.architectures.vit import Identity


def crop_to_foreground(x: Array, scores: Array) -> tuple[Array, Array, Windows]:
    """Returns the images and their foreground scores, both cropped to the foreground's box."""
    windows = Windows(*foreground.find_boxes(scores), jnp.zeros(len(x), bool))
    return crop_windows(x, windows), crop_windows(scores, windows), windows


def distribute_features(features: Features, scores: Array) -> Array:
    """Returns a grid `[N, h, w, D]` whose sum over the patches is the input of the head.

    That input is the backbone's pooled vector, followed by the mean token of the foreground. The
    former belongs to no patch, so it is distributed in proportion to the attention.
    """
    assert features.attention is not None
    attention = features.attention / jnp.sum(features.attention, (1, 2), keepdims=True)
    weights = foreground.make_pooling_weights(scores)
    pooled = attention[..., None] * features.pooled[:, None, None]
    return jnp.concatenate([pooled, weights[..., None] * features.tokens], -1)


def _uncrop(grid: Array, windows: Windows) -> Array:
    """Moves each cell of a crop to its position in the whole image, and preserves the sum."""

    def make_matrix(axis: int) -> Array:
        side = grid.shape[axis + 1]
        corner, size = windows.corner[:, axis, None], windows.size[:, axis, None]
        centers = jnp.clip(corner * side + (jnp.arange(side) + 0.5) * size - 0.5, 0, side - 1)
        return nn.relu(1 - jnp.abs(jnp.arange(side)[:, None] - centers[:, None]))

    return jnp.einsum("nih,nhwc,njw->nijc", make_matrix(0), grid, make_matrix(1))


class ObjectCentric(nn.Module):
    """Scores the foreground, optionally encodes its crop, and classifies the pooled features.

    Attributes:
        has_mask_head: Whether a linear head on the tokens finds the foreground, not the attention.
    """

    backbone: Backbone
    num_outputs: int
    crop: bool
    has_mask_head: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        features = self.backbone(x)[1]
        if self.has_mask_head:
            head = self.param("mask_head", nn.initializers.zeros, (features.tokens.shape[-1] + 1,))
            scores = foreground.score_tokens(features.tokens, head)
        else:
            assert features.attention is not None
            scores = foreground.score_attention(features.attention, features.tokens)
        if self.crop:
            x, scores, windows = crop_to_foreground(x, scores)
            grid = _uncrop(distribute_features(self.backbone(x)[1], scores), windows)
        else:
            grid = distribute_features(features, scores)
        pooled = jnp.sum(Identity(name="patches")(grid), (1, 2))
        return nn.Dense(self.num_outputs, name=HEAD_NAME)(pooled)


@functools.cache
def _wrap_module(module: ObjectCentric) -> Model:
    return from_linen(module, "patches", repeatable=True, head=HEAD_NAME)


def make_object_centric(
    model: Model, variables: Variables, pooling: str, has_mask_head: bool
) -> tuple[Model, Variables]:
    """Wraps a built-in ViT that has a head. The new heads are zero.

    Args:
        pooling: `"foreground"` or `"crop"`.
    """
    assert model.backbone is not None
    crop = lookup_choice("pooling", pooling, {"foreground": False, "crop": True})
    backbone, params = model.backbone.module, dict(variables["params"])
    pooled_width, num_outputs = params.pop(HEAD_NAME)["kernel"].shape
    module = ObjectCentric(
        backbone.clone(num_outputs=0, dropout=0.0), num_outputs, crop, has_mask_head
    )
    kernel = jnp.zeros((pooled_width + backbone.width, num_outputs))
    params = {"backbone": params, HEAD_NAME: {"kernel": kernel, "bias": jnp.zeros(num_outputs)}}
    if has_mask_head:
        params["mask_head"] = jnp.zeros(backbone.width + 1)
    return _wrap_module(module), {"params": params}
