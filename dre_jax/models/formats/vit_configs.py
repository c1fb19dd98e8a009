"""The fields of `ViT` from the configurations of Transformers, timm and OpenCLIP."""

import re
from collections.abc import Mapping
from typing import Any

from dre_jax.core.errors import UserError, lookup_choice
from dre_jax.models.architectures.backbone import IMAGENET_MEAN, IMAGENET_STD
from dre_jax.models.architectures.vit import ACTIVATIONS
from dre_jax.models.formats.configs import check_supported, parse_timm_arguments
from dre_jax.models.weights.checkpoint import Checkpoint

_IMAGENET_NORMALIZATION = {"mean": IMAGENET_MEAN, "std": IMAGENET_STD}
_CLIP_FIELDS = {
    "pre_norm": True,
    "mean": (0.48145466, 0.4578275, 0.40821073),
    "std": (0.26862954, 0.26130258, 0.27577711),
}
_TIMM_NAME = re.compile(
    r"(?:vit|deit)_(?P<size>tiny|small|base|large|huge)_patch(?P<patch_size>\d+)"
    r"(?:(?P<registers>_reg4)?(?P<dinov2>_dinov2)"
    r"|(?P<clip>_clip(?P<quick_gelu>_quickgelu)?)?_(?P<image_size>\d+))"
)
_TIMM_SIZES = {
    "tiny": (192, 12, 3),
    "small": (384, 12, 6),
    "base": (768, 12, 12),
    "large": (1024, 24, 16),
    "huge": (1280, 32, 16),
}


def _get_side(checkpoint: Checkpoint, key: str, size: int | list[int]) -> int:
    if isinstance(size, int):
        return size
    if size[0] != size[1]:
        raise UserError(f"The weights {checkpoint.source} declare {key}={size}; it must be square.")
    return size[0]


def _parse_transformers_encoder(
    checkpoint: Checkpoint, patch_size: int, activation: str, epsilon: float
) -> dict[str, Any]:
    """Parses the keys that all variants share. The arguments are the variant's defaults."""
    config: Mapping[str, Any] = checkpoint.config.get("vision_config", checkpoint.config)
    check_supported(checkpoint, config, qkv_bias=True, num_channels=3, vision_use_head=True)
    activation = config.get("hidden_act", activation)
    lookup_choice(f"hidden_act in {checkpoint.source}:", activation, ACTIVATIONS)
    patch_size = _get_side(checkpoint, "patch_size", config.get("patch_size", patch_size))
    image_size = _get_side(checkpoint, "image_size", config.get("image_size", 224))
    return {
        "width": config.get("hidden_size", 768),
        "depth": config.get("num_hidden_layers", 12),
        "num_heads": config.get("num_attention_heads", 12),
        "mlp_width": config.get("intermediate_size", 3072),
        "patch_size": patch_size,
        "grid_size": image_size // patch_size,
        "activation": activation,
        "epsilon": config.get("layer_norm_eps", epsilon),
        "antialias": False,
    }


def parse_vit_config(checkpoint: Checkpoint) -> dict[str, Any] | None:
    if checkpoint.config.get("model_type") != "vit":
        return None
    return _parse_transformers_encoder(checkpoint, 16, "gelu", 1e-12)


def parse_dinov2_config(checkpoint: Checkpoint, swiglu: bool) -> dict[str, Any] | None:
    config = checkpoint.config
    has_registers = config.get("model_type") == "dinov2_with_registers"
    if not (has_registers or config.get("model_type") == "dinov2"):
        return None
    if config.get("use_swiglu_ffn", False) != swiglu:
        return None
    fields = _parse_transformers_encoder(checkpoint, 16 if has_registers else 14, "gelu", 1e-6)
    fields["mlp_width"] = int(fields["width"] * config.get("mlp_ratio", 4))
    if swiglu:
        gate_width = (int(fields["mlp_width"] * 2 / 3) + 7) // 8 * 8
        fields |= {"activation": "swiglu", "mlp_width": 2 * gate_width}
    return fields | {
        "antialias": has_registers,
        "num_registers": config.get("num_register_tokens", 4) if has_registers else 0,
        "mask_token": config.get("use_mask_token", True),
        "layer_scale": True,
        "pooling": "class_and_mean",
        **_IMAGENET_NORMALIZATION,
    }


def parse_clip_config(checkpoint: Checkpoint) -> dict[str, Any] | None:
    if checkpoint.config.get("model_type") not in ("clip", "clip_vision_model"):
        return None
    fields = _parse_transformers_encoder(checkpoint, 32, "quick_gelu", 1e-5) | _CLIP_FIELDS
    if "classifier.weight" in checkpoint.tensor_names:
        fields["pooling"] = "unnormalized_mean"
    elif "visual_projection.weight" in checkpoint.tensor_names:
        fields["projection_width"] = checkpoint.config.get("projection_dim", 512)
    return fields


def parse_siglip_config(checkpoint: Checkpoint) -> dict[str, Any] | None:
    if checkpoint.config.get("model_type") not in ("siglip", "siglip_vision_model"):
        return None
    fields = _parse_transformers_encoder(checkpoint, 16, "gelu_pytorch_tanh", 1e-6)
    pooling = "mean" if "classifier.weight" in checkpoint.tensor_names else "class"
    return fields | {"class_token": False, "pooling": pooling}


def parse_timm_config(checkpoint: Checkpoint) -> dict[str, Any] | None:
    if not (name := _TIMM_NAME.fullmatch(checkpoint.config.get("architecture", ""))):
        return None
    width, depth, num_heads = _TIMM_SIZES[name["size"]]
    declared_size = checkpoint.config.get("pretrained_cfg", {}).get("input_size", [])[1:]
    fields: dict[str, Any] = {
        "width": width,
        "depth": depth,
        "num_heads": num_heads,
        "patch_size": int(name["patch_size"]),
        "image_size": declared_size or int(name["image_size"] or 518),
        "epsilon": 1e-5 if name["clip"] else 1e-6,
        "activation": "quick_gelu" if name["quick_gelu"] else "gelu",
    }
    if name["clip"]:
        fields |= _CLIP_FIELDS
    if name["dinov2"]:
        fields |= {"layer_scale": True, **_IMAGENET_NORMALIZATION}
    if name["registers"]:
        fields |= {"num_registers": 4, "class_position": False}
    fields |= parse_timm_arguments(
        checkpoint,
        "token",
        embed_dim="width",
        depth="depth",
        num_heads="num_heads",
        patch_size="patch_size",
        img_size="image_size",
    )
    image_size = _get_side(checkpoint, "img_size", fields.pop("image_size"))
    return fields | {"grid_size": image_size // fields["patch_size"]}


def parse_open_clip_config(checkpoint: Checkpoint) -> dict[str, Any] | None:
    if checkpoint.config.get("model_type") != "open_clip":
        return None
    config = checkpoint.config["model_cfg"]
    vision = config["vision_cfg"]
    supported_keys = {"image_size", "layers", "width", "patch_size", "head_width", "mlp_ratio"}
    if unsupported := sorted(vision.keys() - supported_keys):
        raise UserError(
            f"The weights {checkpoint.source} declare the unsupported vision_cfg {unsupported}."
        )
    if not vision.get("patch_size"):
        raise UserError(f"The weights {checkpoint.source} have no patch_size: only ViTs load.")
    width = vision.get("width", 768)
    image_size = _get_side(checkpoint, "image_size", vision.get("image_size", 224))
    return {
        "width": width,
        "depth": vision.get("layers", 12),
        "num_heads": width // vision.get("head_width", 64),
        "mlp_width": int(width * vision.get("mlp_ratio", 4)),
        "patch_size": vision["patch_size"],
        "grid_size": image_size // vision["patch_size"],
        "activation": "quick_gelu" if config.get("quick_gelu") else "gelu",
        "epsilon": 1e-5,
        "projection_width": config["embed_dim"],
        **_CLIP_FIELDS,
    }
