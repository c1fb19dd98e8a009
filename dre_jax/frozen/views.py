"""What a frozen backbone computes for an image, its object, and its background."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from dre_jax import tasks
from dre_jax.augmentation.counterfactual import swap_backgrounds
from dre_jax.core import foreground
from dre_jax.core.types import Model, Variables
from dre_jax.frozen.feature_cache import ViewFn
from dre_jax.models.features import Features, extract_features
from dre_jax.models.object_centric import crop_to_foreground

_BACKGROUND_FRACTION = 1 / 8

_view = functools.partial(jax.jit, static_argnums=0)


def _pool(features: Features, scores: Array) -> dict[str, Array]:
    weights = foreground.make_pooling_weights(scores)
    tokens = jnp.einsum("nhw,nhwc->nc", weights, features.tokens)
    return {"features": features.pooled, "foreground": tokens}


@_view
def encode_images(model: Model, variables: Variables, x: Array) -> dict[str, Array]:
    """Returns the pooled `features` and, for a ViT, its attention's `scores` and `foreground`."""
    features = extract_features(model, variables, tasks.scale_pixels(x))
    if features.attention is None:
        return {"features": features.pooled}
    scores = foreground.score_attention(features.attention, features.tokens)
    return {**_pool(features, scores), "scores": scores}


@_view
def encode_tokens(model: Model, variables: Variables, x: Array) -> dict[str, Array]:
    """Returns the patch `tokens` in half precision, from which any mask head can be evaluated."""
    tokens = extract_features(model, variables, tasks.scale_pixels(x)).tokens
    return {"tokens": tokens.astype(jnp.float16)}


@_view
def encode_foregrounds(
    model: Model, variables: Variables, x: Array, scores: Array
) -> dict[str, Array]:
    """Returns the pooled `features`, and the mean token of the `foreground` that `scores` mark."""
    return _pool(extract_features(model, variables, tasks.scale_pixels(x)), scores)


@_view
def encode_crops(model: Model, variables: Variables, x: Array, scores: Array) -> dict[str, Array]:
    """Returns `encode_foregrounds` of the images cropped to their foreground."""
    x, scores, _ = crop_to_foreground(tasks.scale_pixels(x), scores)
    return encode_foregrounds(model, variables, x, scores)


@_view
def encode_backgrounds(
    model: Model, variables: Variables, x: Array, scores: Array
) -> dict[str, Array]:
    """Returns the `features` of the patches farthest from the foreground, with others dropped."""
    count = max(int(_BACKGROUND_FRACTION * scores[0].size), 1)
    indices = foreground.find_background_tokens(scores, count)
    features = extract_features(model, variables, tasks.scale_pixels(x), token_indices=indices)
    return {"features": features.pooled}


@functools.cache
def make_counterfactual_view(view_fn: ViewFn) -> ViewFn:
    """Returns the view that takes images, masks, donors and their masks in place of images."""

    def encode(
        model: Model,
        variables: Variables,
        x: Array,
        masks: Array,
        donors: Array,
        donor_masks: Array,
        *arguments: Array,
    ) -> dict[str, Array]:
        x = swap_backgrounds(tasks.scale_pixels(x), masks, tasks.scale_pixels(donors), donor_masks)
        return view_fn(model, variables, x, *arguments)

    encode.__name__ = view_fn.__name__.replace("encode_", "encode_counterfactual_")
    return _view(encode)
