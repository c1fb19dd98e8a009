"""The tensor names of ViT, DINOv2, CLIP and SigLIP in Transformers, timm and OpenCLIP."""

import functools

from dre_jax.models.formats import vit_configs
from dre_jax.models.weights.conversion import CheckpointFormat, Renames, view_patch_kernel

_PATCH_VIEW = {
    r"(embeddings\.projection|patch_embedding|patch_embed\.proj|conv1)\.weight$": view_patch_kernel
}
_SQUEEZED_VIEWS = {
    **_PATCH_VIEW,
    r"class_embedding$": lambda token: token[0, 0],
    r"(position_embedding\.weight|positional_embedding)$": lambda positions: positions[0],
    r"visual\.proj$": lambda weight: weight.T,
}
_MLP = {r"expand": "mlp.fc1", r"contract": "mlp.fc2"}
_NUMBERED_NORMS = {r"layernorm_before": "norm1", r"layernorm_after": "norm2"}
_VIT = {
    r"^class_token": "embeddings.cls_token",
    r"^positions": "embeddings.position_embeddings",
    r"^embedding\.": "embeddings.patch_embeddings.projection.",
    r"^norm": "layernorm",
    r"^block(\d+)": r"encoder.layer.\1",
    r"(query|key|value)": r"attention.attention.\1",
    r"attended": "attention.output.dense",
}
_DINOV2 = {
    **_VIT,
    **_NUMBERED_NORMS,
    r"^registers": "embeddings.register_tokens",
    r"^mask_token": "embeddings.mask_token",
    r"attention_scale": "layer_scale1.lambda1",
    r"mlp_scale": "layer_scale2.lambda1",
}
_CLIP: Renames = {
    r"^class_token": "embeddings.class_embedding",
    r"^positions": "embeddings.position_embedding.weight",
    r"^embedding\.": "embeddings.patch_embedding.",
    r"^embedding_norm": "pre_layrnorm",  # Transformers' own spelling.
    r"^norm": "post_layernorm",
    r"^pool\.(query|key|value)\.kernel": "head.attention.in_proj_weight",
    r"^pool\.(query|key|value)\.bias": "head.attention.in_proj_bias",
    r"^pool\.attended": "head.attention.out_proj",
    r"^pool\.layernorm_after": "head.layernorm",
    r"^pool": "head",
    r"^block(\d+)": r"encoder.layers.\1",
    r"(query|key|value)": lambda match: f"self_attn.{match[1][0]}_proj",
    r"attended": "self_attn.out_proj",
    r"layernorm_before": "layer_norm1",
    r"layernorm_after": "layer_norm2",
    **_MLP,
    r"^projection": "/visual_projection",
}
_TIMM = {
    r"^class_token": "cls_token",
    r"^registers": "reg_token",
    r"^positions": "pos_embed",
    r"^embedding\.": "patch_embed.proj.",
    r"^embedding_norm": "norm_pre",
    r"^block(\d+)": r"blocks.\1",
    r"query|key|value": "attn.qkv",
    r"attended": "attn.proj",
    r"attention_scale": "ls1.gamma",
    r"mlp_scale": "ls2.gamma",
    **_NUMBERED_NORMS,
    **_MLP,
}
_OPEN_CLIP: Renames = {
    r"^class_token": "class_embedding",
    r"^positions": "positional_embedding",
    r"^embedding\.": "conv1.",
    r"^embedding_norm": "ln_pre",
    r"^norm": "ln_post",
    r"^projection\.kernel": "proj",
    r"^block(\d+)": r"transformer.resblocks.\1",
    r"(query|key|value)\.kernel": "attn.in_proj_weight",
    r"(query|key|value)\.bias": "attn.in_proj_bias",
    r"attended": "attn.out_proj",
    r"layernorm_before": "ln_1",
    r"layernorm_after": "ln_2",
    r"expand": "mlp.c_fc",
    r"contract": "mlp.c_proj",
}
_DINOV2_FORMAT = CheckpointFormat(
    functools.partial(vit_configs.parse_dinov2_config, swiglu=False),
    {**_DINOV2, **_MLP},
    head="classifier",
    prefix=r"dinov2(_with_registers)?\.",
    views=_PATCH_VIEW,
)
_CLIP_FORMAT = CheckpointFormat(
    vit_configs.parse_clip_config,
    _CLIP,
    head="classifier",
    prefix=r"vision_model\.",
    ignored=r"^(text_model\.|text_projection\.|logit_)|position_ids$",
    views=_SQUEEZED_VIEWS,
)

FORMATS = {
    "transformers_vit": CheckpointFormat(
        vit_configs.parse_vit_config,
        {**_VIT, r"expand": "intermediate.dense", r"contract": "output.dense"},
        head="classifier",
        prefix=r"vit\.",
        ignored=r"^(vit\.)?pooler\.",  # `ViTForImageClassification` also discards it.
        views=_PATCH_VIEW,
    ),
    "transformers_dinov2": _DINOV2_FORMAT,
    "transformers_dinov2_swiglu": _DINOV2_FORMAT._replace(
        parse_config=functools.partial(vit_configs.parse_dinov2_config, swiglu=True),
        renames={**_DINOV2, r"expand": "mlp.weights_in", r"contract": "mlp.weights_out"},
    ),
    "transformers_clip": _CLIP_FORMAT,
    "transformers_siglip": _CLIP_FORMAT._replace(parse_config=vit_configs.parse_siglip_config),
    "timm_vit": CheckpointFormat(
        vit_configs.parse_timm_config, _TIMM, head="head", views=_PATCH_VIEW
    ),
    "open_clip": CheckpointFormat(
        vit_configs.parse_open_clip_config,
        _OPEN_CLIP,
        head="classifier",
        prefix=r"visual\.",
        ignored=r"^(?!visual\.|classifier\.)",
        views=_SQUEEZED_VIEWS,
    ),
}
