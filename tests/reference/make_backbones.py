"""Writes `backbones.npz`: outputs of Transformers, timm and OpenCLIP for fixed inputs.

pip install torch torchvision transformers timm open_clip_torch
python tests/reference/make_backbones.py
"""

import json
import tempfile
from pathlib import Path

import checkpoints
import inputs
import numpy as np
import open_clip
import safetensors.numpy
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download

MEAN, STD = [0.3, 0.4, 0.6], [0.4, 0.2, 0.3]
ENCODER = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
VISION = {**ENCODER, "patch_size": 8, "image_size": 32}
WIDE_VISION = {**VISION, "intermediate_size": 24}
DUAL_ENCODER = {
    "vision_config": WIDE_VISION,
    "text_config": {**ENCODER, "num_hidden_layers": 1, "intermediate_size": 8, "vocab_size": 8},
}
RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16, 16, 32], "depths": [1, 2, 1, 1]}
TRANSFORMERS_MODELS = {
    "vit": ("ViTForImageClassification", WIDE_VISION),
    "vit_encoder": ("ViTModel", WIDE_VISION),
    "dinov2": ("Dinov2ForImageClassification", VISION),
    "dinov2_swiglu": ("Dinov2Model", {**VISION, "use_swiglu_ffn": True}),
    "dinov2_registers": ("Dinov2WithRegistersForImageClassification", VISION),
    "clip": ("CLIPModel", {**DUAL_ENCODER, "projection_dim": 6}),
    "clip_vision": ("CLIPVisionModel", WIDE_VISION),
    "clip_classifier": ("CLIPForImageClassification", DUAL_ENCODER),
    "siglip": ("SiglipModel", DUAL_ENCODER),
    "siglip_classifier": ("SiglipForImageClassification", DUAL_ENCODER),
    "resnet": ("ResNetForImageClassification", RESNET),
    "resnet_basic": ("ResNetModel", {**RESNET, "layer_type": "basic"}),
    "convnext": (
        "ConvNextForImageClassification",
        {"hidden_sizes": [4, 8], "depths": [1, 1], "num_stages": 2},
    ),
}
TIMM_VIT = {"embed_dim": 16, "depth": 2, "num_heads": 2, "patch_size": 8, "img_size": 32}
TIMM_CONVNEXT = {"depths": [1, 1, 1, 1], "dims": [4, 4, 8, 8]}
TIMM_MODELS = {
    "timm_vit": ("vit_tiny_patch16_224", TIMM_VIT),
    "timm_dinov2_registers": ("vit_small_patch14_reg4_dinov2", TIMM_VIT),
    "timm_clip": ("vit_base_patch16_clip_quickgelu_224", TIMM_VIT),
    "timm_resnet": ("resnet18", {"layers": [1, 1, 1, 1], "channels": [4, 4, 8, 8]}),
    "timm_wide_resnet": ("wide_resnet50_2", {"layers": [1, 1, 1, 1], "channels": [4, 4, 8, 8]}),
    "timm_convnext": ("convnext_tiny", TIMM_CONVNEXT),
    "timm_convnext_atto": ("convnext_atto", TIMM_CONVNEXT),
}
HUB_IMAGE_SIZE = (112, 224)
HUB_TRANSFORMERS_MODELS = {
    "facebook/dinov2-small": "Dinov2Model",
    "facebook/dinov2-base": "Dinov2Model",
    "facebook/dinov2-with-registers-small": "Dinov2WithRegistersModel",
    "google/vit-base-patch16-224": "ViTForImageClassification",
    "google/siglip-base-patch16-224": "SiglipModel",
    "microsoft/resnet-50": "ResNetForImageClassification",
}
HUB_TIMM_MODELS = [
    "timm/resnet18.a1_in1k",
    "timm/vit_small_patch14_reg4_dinov2.lvd142m",
    "timm/convnext_tiny.fb_in22k",
]
HUB_OPEN_CLIP_MODEL = "timm/vit_base_patch16_clip_224.openai"


def make_input(image_size, mean=MEAN, std=STD):
    x = (inputs.pattern(*image_size) - np.float32(mean)) / np.float32(std)
    return torch.tensor(x).permute(0, 3, 1, 2)


def apply_transformers_model(model, x):
    """Returns the logits or pooled features, and for DINOv2 also its tokens and attention."""
    kind = model.config.model_type
    if kind.startswith("dinov2"):
        encoded = model.base_model(x, output_attentions=True)
        prefix_count = 1 + getattr(model.config, "num_register_tokens", 0)
        tokens = encoded.last_hidden_state[:, prefix_count:]
        pooled = torch.cat([encoded.pooler_output, tokens.mean(1)], 1)
        return {
            "outputs": model(x).logits if hasattr(model, "classifier") else pooled,
            "tokens": tokens[..., :4],
            "attention": encoded.attentions[-1][:, :, 0, prefix_count:].mean(1),
        }
    options = {} if kind in ("resnet", "convnext") else {"interpolate_pos_encoding": True}
    if hasattr(model, "classifier"):
        return {"outputs": model(x, **options).logits}
    if hasattr(model, "get_image_features"):
        return {"outputs": model.get_image_features(x, **options).pooler_output}
    encoded = model(x, **options)
    pooled = encoded.last_hidden_state[:, 0] if kind == "vit" else encoded.pooler_output
    return {"outputs": pooled.flatten(1)}


def load_transformers_model(class_name, source):
    model_class = getattr(transformers, class_name)
    return model_class.from_pretrained(source, attn_implementation="eager").eval()


def load_timm_model(source):
    options = {"dynamic_img_size": True} if "vit" in source.rpartition("/")[2] else {}
    return timm.create_model(source, pretrained=True, **options).eval()


def describe_checkpoint(files, tensors, image_size):
    shapes = {name: list(tensor.shape) for name, tensor in tensors.items()}
    return {"files": files, "shapes": shapes, "image_size": image_size}


def evaluate_tiny_transformers_model(directory, class_name, options):
    model_class = getattr(transformers, class_name)
    model_class(model_class.config_class(**options, num_labels=6)).save_pretrained(directory)
    files = {
        "config.json": json.loads((directory / "config.json").read_text()),
        "preprocessor_config.json": {"image_mean": MEAN, "image_std": STD},
    }
    tensors = safetensors.numpy.load_file(directory / "model.safetensors")
    # Not a multiple of the patch size. `CLIPForImageClassification` takes only its own size.
    image_size = (32, 32) if class_name == "CLIPForImageClassification" else (27, 44)
    description = describe_checkpoint(files, tensors, image_size)
    model = load_transformers_model(
        class_name, checkpoints.write_checkpoint(directory, description)
    )
    return description, apply_transformers_model(model, make_input(image_size))


def evaluate_tiny_timm_model(architecture, arguments):
    is_vit = architecture.startswith("vit")
    options = {"dynamic_img_size": True} if is_vit else {}
    model = timm.create_model(architecture, num_classes=6, **arguments, **options).eval()
    config = {
        "architecture": architecture,
        "num_classes": 6,
        "model_args": arguments,
        "pretrained_cfg": {"mean": MEAN, "std": STD},
    }
    image_size = (24, 40) if is_vit else (37, 70)
    description = describe_checkpoint({"config.json": config}, model.state_dict(), image_size)
    load_generated_tensors(model, description)
    return description, {"outputs": model(make_input(image_size))}


def evaluate_tiny_open_clip_model():
    model_config = {
        "embed_dim": 6,
        "quick_gelu": True,
        "vision_cfg": {
            "image_size": 32,
            "layers": 2,
            "width": 16,
            "patch_size": 8,
            "head_width": 8,
        },
        "text_cfg": {"context_length": 4, "vocab_size": 8, "width": 8, "heads": 1, "layers": 1},
    }
    model = open_clip.CLIP(**model_config).eval()
    config = {"model_cfg": model_config, "preprocess_cfg": {"mean": MEAN, "std": STD}}
    description = describe_checkpoint(
        {"open_clip_config.json": config}, model.state_dict(), (32, 32)
    )
    load_generated_tensors(model, description)
    return description, {"outputs": model.encode_image(make_input((32, 32)))}


def load_generated_tensors(model, description):
    tensors = checkpoints.generate_tensors(description)
    model.load_state_dict({name: torch.tensor(tensor) for name, tensor in tensors.items()})


def evaluate_hub_models():
    for name, class_name in HUB_TRANSFORMERS_MODELS.items():
        preprocessor = json.loads(
            Path(hf_hub_download(name, "preprocessor_config.json")).read_text()
        )
        x = make_input(HUB_IMAGE_SIZE, preprocessor["image_mean"], preprocessor["image_std"])
        yield name, apply_transformers_model(load_transformers_model(class_name, name), x)
    for name in HUB_TIMM_MODELS:
        model = load_timm_model(f"hf-hub:{name}")
        x = make_input(HUB_IMAGE_SIZE, model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
        yield name, {"outputs": model(x)[:, :1000]}
    model = open_clip.create_model(f"hf-hub:{HUB_OPEN_CLIP_MODEL}", force_image_size=HUB_IMAGE_SIZE)
    x = make_input(HUB_IMAGE_SIZE, open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD)
    yield HUB_OPEN_CLIP_MODEL, {"outputs": model.eval().encode_image(x)}


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    cases = {"open_clip": evaluate_tiny_open_clip_model()}
    with tempfile.TemporaryDirectory() as root:
        for name, arguments in TRANSFORMERS_MODELS.items():
            cases[name] = evaluate_tiny_transformers_model(Path(root, name), *arguments)
    for name, arguments in TIMM_MODELS.items():
        cases[name] = evaluate_tiny_timm_model(*arguments)
    results = {name: values for name, (_, values) in cases.items()} | dict(evaluate_hub_models())
    descriptions = json.dumps({name: description for name, (description, _) in cases.items()})
    np.savez_compressed(
        checkpoints.REFERENCE_PATH,
        descriptions=np.frombuffer(descriptions.encode(), np.uint8),
        **{f"{name}:{key}": x.numpy() for name in results for key, x in results[name].items()},
    )
