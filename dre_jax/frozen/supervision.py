"""What a method that reads masks needs for fine-tuning, besides the labels."""

import numpy as np

from dre_jax.core.types import Method
from dre_jax.data.dataset import Dataset
from dre_jax.frozen.background import fit_background_model
from dre_jax.frozen.masks import MaskSource


def add_supervision(
    method: Method, data: Dataset, mask_source: str, mask_weights: str, seed: int
) -> tuple[Dataset, np.ndarray | None]:
    """Returns `data` with training masks, and the logit offsets, as far as `method` needs them."""
    if not method.needs_masks:
        return data, None
    masks = MaskSource(data, mask_source, mask_weights)
    if method.needs_logit_offsets and (background := fit_background_model(masks, seed)).is_shortcut:
        return masks.attach_masks(), background.training_logits
    return masks.attach_masks(), None
