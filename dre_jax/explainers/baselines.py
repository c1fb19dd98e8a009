"""The reference inputs that stand for the absence of a feature."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from dre_jax import tasks
from dre_jax.checks import inputs
from dre_jax.core.errors import UserError


def copy_baseline(baseline: ArrayLike) -> np.ndarray:
    """Returns a finite copy of `baseline`, since a cached explainer outlives its argument."""
    values = inputs.to_model_input(baseline, "baseline")
    return np.array(baseline if np.asarray(baseline).dtype == np.uint8 else values)


def to_baseline_batch(baseline: np.ndarray, x: Array, *, allow_several: bool = False) -> Array:
    """Returns `baseline` on the scale of `x`, with its rank. The first axis lists the baselines."""
    values = tasks.scale_pixels(baseline) if x.ndim > 2 else baseline
    values = values.reshape((1,) * (x.ndim - values.ndim) + values.shape)
    is_broadcastable = values.ndim == x.ndim and all(
        size in (1, expected) for size, expected in zip(values.shape[1:], x.shape[1:], strict=True)
    )
    if not is_broadcastable or not (len(values) == 1 or (allow_several and len(values))):
        raise UserError(
            f"baseline must be a scalar or broadcast to the example shape {x.shape[1:]}, got shape "
            f"{baseline.shape}. Only gradient_shap accepts a batch of baselines."
        )
    if inputs.is_image_shape(x.shape) and values.mean() > inputs.MIN_UNSCALED_MEAN:
        raise UserError(
            f"An image baseline must be uint8 or in [0, 1], got the maximum {values.max():.4g}. "
            "Divide it by 255."
        )
    return jnp.asarray(values, x.dtype)
