"""The features that a built-in backbone computes before its head."""

from jax import Array

from dre_jax.core.errors import UserError
from dre_jax.core.types import Model, Variables
from dre_jax.models.architectures.backbone import Features
from dre_jax.models.architectures.vit import ViT

__all__ = ["Features", "extract_features", "has_tokens"]


def has_tokens(model: Model) -> bool:
    """Returns whether `model` is a built-in Vision Transformer, and so accepts `token_indices`."""
    return model.backbone is not None and isinstance(model.backbone.module, ViT)


def extract_features(
    model: Model, variables: Variables, x: Array, *, token_indices: Array | None = None
) -> Features:
    """Computes the features of `x` in inference mode. It can be jitted with a static `model`.

    Args:
        model: A model from `from_pretrained` or another factory of `dj.models`.
        variables: The model's variables.
        x: Images `[N, H, W, C]` in [0, 1].
        token_indices: For a ViT, `[N, K]` row-major indices into the patch grid. Only these patches
            enter the blocks, with their position embeddings, and the grid becomes `K x 1`.

    Returns:
        The pooled features, the token grid, and the attention to it.
    """
    if model.backbone is None:
        raise UserError("Feature extraction requires a model from dj.models, got a custom model.")
    module = model.backbone.module
    if token_indices is None:
        return module.apply(variables, x)[1]
    if not has_tokens(model):
        raise UserError(f"token_indices requires a ViT, got a {type(module).__name__}.")
    if token_indices.ndim != 2 or len(token_indices) != len(x):
        raise UserError(
            f"token_indices must have the shape ({len(x)}, K), got {token_indices.shape}."
        )
    return module.apply(variables, x, token_indices=token_indices)[1]
