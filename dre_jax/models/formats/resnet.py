"""ResNet checkpoints of torchvision, timm and Transformers."""

from typing import Any

from dre_jax.models.architectures.resnet import VARIANTS
from dre_jax.models.formats.configs import check_supported, parse_timm_arguments
from dre_jax.models.weights.checkpoint import Checkpoint
from dre_jax.models.weights.conversion import CheckpointFormat

_STATISTICS = {r"\.(mean|var)$": r".running_\1"}


def _parse_timm_config(checkpoint: Checkpoint) -> dict[str, Any] | None:
    # The name must match exactly: `resnetblur50` has the tensors of `resnet50`, but other pooling.
    if (variant := VARIANTS.get(checkpoint.config.get("architecture", ""))) is None:
        return None
    arguments = parse_timm_arguments(checkpoint, "avg", layers="depths", channels="widths")
    if "widths" in arguments:  # A wide ResNet multiplies them.
        arguments["widths"] = [width * variant["widths"][0] // 64 for width in arguments["widths"]]
    return variant | arguments


def _parse_transformers_config(checkpoint: Checkpoint) -> dict[str, Any] | None:
    config = checkpoint.config
    if config.get("model_type") != "resnet":
        return None
    check_supported(
        checkpoint,
        config,
        hidden_act="relu",
        downsample_in_first_stage=False,
        downsample_in_bottleneck=False,
    )
    expansion = 4 if config.get("layer_type", "bottleneck") == "bottleneck" else 1
    return {
        "depths": config.get("depths", [3, 4, 6, 3]),
        "widths": [
            size // expansion for size in config.get("hidden_sizes", [256, 512, 1024, 2048])
        ],
        "expansion": expansion,
        "stem_width": config.get("embedding_size", 64),
    }


FORMATS = {
    "torchvision_resnet": CheckpointFormat(
        _parse_timm_config,
        {
            r"conv(\d)\.(?!kernel)": r"bn\1.",
            r"downsample\.(?!kernel)": "downsample.1.",
            r"downsample\.kernel": "downsample.0.kernel",
            **_STATISTICS,
        },
        head="fc",
    ),
    "transformers_resnet": CheckpointFormat(
        _parse_transformers_config,
        {
            r"^conv1": "embedder.embedder",
            r"^layer(\d+)": lambda match: f"encoder.stages.{int(match[1]) - 1}.layers",
            r"conv(\d)": lambda match: f"layer.{int(match[1]) - 1}",
            r"downsample": "shortcut",
            r"kernel$": "convolution.kernel",
            r"(scale|bias|mean|var)$": r"normalization.\1",
            **_STATISTICS,
        },
        head="classifier.1",
        prefix=r"resnet\.",
    ),
}
