"""ConvNeXt checkpoints of timm and Transformers."""

from typing import Any

from dre_jax.models.formats.configs import check_supported, parse_timm_arguments
from dre_jax.models.weights.checkpoint import Checkpoint
from dre_jax.models.weights.conversion import CheckpointFormat

_LINEAR_VARIANTS = {
    "convnext_tiny": ([3, 3, 9, 3], 96),
    "convnext_small": ([3, 3, 27, 3], 96),
    "convnext_base": ([3, 3, 27, 3], 128),
    "convnext_large": ([3, 3, 27, 3], 192),
    "convnext_xlarge": ([3, 3, 27, 3], 256),
}
_POINTWISE_VARIANTS = {
    "convnext_atto": ([2, 2, 6, 2], 40),
    "convnext_femto": ([2, 2, 6, 2], 48),
    "convnext_pico": ([2, 2, 6, 2], 64),
    "convnext_nano": ([2, 2, 8, 2], 80),
}
"""The variants whose MLPs timm stores as 1 x 1 convolutions."""


def _make_timm_format(variants: dict[str, tuple[list[int], int]]) -> CheckpointFormat:
    def parse_config(checkpoint: Checkpoint) -> dict[str, Any] | None:
        if (name := checkpoint.config.get("architecture")) not in variants:
            return None
        depths, width = variants[name]
        arguments = parse_timm_arguments(checkpoint, "avg", depths="depths", dims="widths")
        return {"depths": depths, "widths": [width << index for index in range(4)], **arguments}

    renames = {
        r"^stem\.": "stem.0.",
        r"^stem_norm": "stem.1",
        r"^norm": "head.norm",
        r"(stage|block)(\d+)": r"\1s.\2",
        r"downsample\.": "downsample.1.",
        r"downsample_norm": "downsample.0",
        r"depthwise": "conv_dw",
        r"expand": "mlp.fc1",
        r"contract": "mlp.fc2",
        r"layer_scale": "gamma",
    }
    return CheckpointFormat(parse_config, renames, head="head.fc")


def _parse_transformers_config(checkpoint: Checkpoint) -> dict[str, Any] | None:
    config = checkpoint.config
    if config.get("model_type") != "convnext":
        return None
    check_supported(checkpoint, config, hidden_act="gelu")
    return {
        "depths": config.get("depths", [3, 3, 9, 3]),
        "widths": config.get("hidden_sizes", [96, 192, 384, 768]),
        "patch_size": config.get("patch_size", 4),
        "epsilon": config.get("layer_norm_eps", 1e-12),
    }


FORMATS = {
    "timm_convnext": _make_timm_format(_LINEAR_VARIANTS),
    "timm_convnext_pointwise": _make_timm_format(_POINTWISE_VARIANTS)._replace(
        views={r"mlp\.fc\d\.weight": lambda weight: weight[..., None, None]}
    ),
    "transformers_convnext": CheckpointFormat(
        _parse_transformers_config,
        {
            r"^stem\.": "embeddings.patch_embeddings.",
            r"^stem_norm": "embeddings.layernorm",
            r"^stage(\d+)": r"encoder.stages.\1",
            r"block(\d+)": r"layers.\1",
            r"downsample\.": "downsampling_layer.1.",
            r"downsample_norm": "downsampling_layer.0",
            r"\bnorm": "layernorm",
            r"depthwise": "dwconv",
            r"expand": "pwconv1",
            r"contract": "pwconv2",
            r"layer_scale": "layer_scale_parameter",
        },
        head="classifier",
        prefix=r"convnext\.",
    ),
}
