"""Preconditions that several methods share."""

import jax.numpy as jnp
from jax import Array

from dre_jax import tasks
from dre_jax.core.errors import UserError
from dre_jax.core.types import Batch


def check_image_classification(method_name: str, batch: Batch) -> None:
    """Raises a `UserError` unless `batch` holds images with class labels."""
    if not tasks.is_classification(batch.y) or batch.x.ndim != 4:
        raise UserError(
            f"{method_name} classifies images only, got inputs of shape {batch.x.shape} and "
            f"labels of dtype {batch.y.dtype}."
        )


def require_masks(method_name: str, batch: Batch) -> tuple[Array, Array]:
    """Returns the Boolean masks of `batch`, and whether each is nonempty."""
    if batch.mask is None:
        raise UserError(f"{method_name} requires batch.mask, got None.")
    masks = jnp.asarray(batch.mask, bool)
    return masks, masks.any((1, 2))
