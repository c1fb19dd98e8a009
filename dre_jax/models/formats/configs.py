"""Parsing that the configurations of Transformers and of timm share between architectures."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dre_jax.core.errors import UserError
from dre_jax.models.weights.checkpoint import Checkpoint


def check_supported(checkpoint: Checkpoint, config: Mapping[str, Any], **supported: Any) -> None:
    """Raises a `UserError` if `config` sets a key of `supported` to another value."""
    for key, value in supported.items():
        if config.get(key, value) != value:
            raise UserError(
                f"The weights {checkpoint.source} declare {key}={config[key]!r}, but only "
                f"{key}={value!r} is supported."
            )


def parse_timm_arguments(
    checkpoint: Checkpoint, global_pool: str, **field_names: str
) -> dict[str, Any]:
    """Returns timm's `model_args` under their `field_names`. Any other argument is an error."""
    check_supported(checkpoint, checkpoint.config, global_pool=global_pool)
    arguments = {
        key: value
        for key, value in checkpoint.config.get("model_args", {}).items()
        if key != "num_classes" and not key.endswith("_rate")  # Dropout has no effect on inference.
    }
    if unsupported := sorted(arguments.keys() - field_names.keys()):
        raise UserError(
            f"The weights {checkpoint.source} declare the unsupported model_args {unsupported}."
        )
    return {field_names[key]: value for key, value in arguments.items()}


def parse_normalization(checkpoint: Checkpoint) -> dict[str, list[float]]:
    """Returns the declared `mean` and `std` for inputs in [0, 1]; empty if none are declared."""
    config, preprocessor = checkpoint.config, checkpoint.preprocessor
    declared = {
        **(checkpoint.read_metadata("preprocessing") or {}),
        **{key: config[key] for key in ("mean", "std") if key in config},
        **config.get("pretrained_cfg", {}),
        **config.get("preprocess_cfg", {}),
        **{key.removeprefix("image_"): value for key, value in preprocessor.items()},
    }
    if not declared.get("do_normalize", True):
        declared |= {"mean": 0.0, "std": 1.0}
    # Transformers multiplies values in [0, 255] by `rescale_factor` before it normalizes them.
    factor = declared.get("rescale_factor", 1 / 255) if declared.get("do_rescale", True) else 1
    return {
        key: (np.broadcast_to(declared[key], 3) / round(255 * factor, 9)).tolist()
        for key in ("mean", "std")
        if declared.get(key) is not None
    }
