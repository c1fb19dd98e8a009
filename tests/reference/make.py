"""Writes `torch.npz`: outputs of PyTorch, Captum, pytorch-grad-cam and Quantus for fixed inputs.

    pip install torch torchvision transformers captum grad-cam quantus safetensors
    python tests/reference/make.py DATA_DIRECTORY

Only results are stored. `inputs.py` generates the inputs, for this script and for the tests.
"""

import sys
from pathlib import Path

import inputs
import numpy as np
import pytorch_grad_cam
import quantus
import torch
import torchvision
import transformers
from captum import attr
from huggingface_hub import hf_hub_download
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget
from safetensors.torch import load_file
from torchvision.transforms import functional

NORMALIZE = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def to_channels_first(x):
    return torch.tensor(x).permute(0, 3, 1, 2)


def load_resnet(depth):
    model = getattr(torchvision.models, f"resnet{depth}")()
    model.load_state_dict(
        load_file(hf_hub_download(f"timm/resnet{depth}.tv_in1k", "model.safetensors"))
    )
    return torch.nn.Sequential(NORMALIZE, model).eval()


def compute_logits():
    x = to_channels_first(inputs.pattern(64, 80))
    results = {f"logits_resnet{depth}": load_resnet(depth)(x) for depth in (18, 34, 50)}
    vit = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    results["logits_vit"] = vit.eval()(
        2 * to_channels_first(inputs.pattern(224, 224)[:1]) - 1
    ).logits
    return results


def compute_explanations(model, x, y):
    x = x.clone().requires_grad_()
    results = {}
    for layer in ("layer3", "layer4"):
        cam = attr.LayerGradCam(model, getattr(model[1], layer)).attribute(
            x, y, relu_attributions=True
        )
        results[f"grad_cam_{layer}"] = attr.LayerAttribution.interpolate(
            cam, x.shape[2:], "bilinear"
        )
    results["input_gradient"] = attr.Saliency(model).attribute(x, y)
    results["gradient_x_input"] = attr.InputXGradient(model).attribute(x, y)
    results["integrated_gradients"] = attr.IntegratedGradients(model).attribute(
        x, target=y, n_steps=8
    )
    results["occlusion"] = (
        attr.Occlusion(model).attribute(x, (3, 32, 32), (3, 20, 20), target=y) / 3
    )
    results = {name: maps.sum(1) for name, maps in results.items()}
    targets = [ClassifierOutputTarget(label) for label in y.tolist()]
    for name, cam_class in {
        "grad_cam_plus_plus": pytorch_grad_cam.GradCAMPlusPlus,
        "hires_cam": pytorch_grad_cam.HiResCAM,
    }.items():
        with cam_class(model, [model[1].layer3]) as cam:
            results[name] = torch.tensor(cam(x.detach(), targets))
    return {name: maps[:, ::2, ::2].half() for name, maps in results.items()}


def compute_quantus_metrics(model, x, y):
    maps, masks = inputs.maps_and_masks(*x.shape[2:])
    arguments = {
        "model": model,
        "x_batch": x.numpy(),
        "y_batch": y.numpy(),
        "a_batch": maps[:, None],
        "channel_first": True,
    }
    masked_arguments = {**arguments, "s_batch": masks[:, None].astype(np.float32)}
    metric_options = {"normalise": False, "disable_warnings": True}
    results = {
        "sparseness": quantus.Sparseness(**metric_options)(**arguments),
        "energy_in_mask": quantus.RelevanceMassAccuracy(**metric_options)(**masked_arguments),
        "pointing_game": quantus.PointingGame(**metric_options)(**masked_arguments),
        "rank_accuracy": quantus.RelevanceRankAccuracy(**metric_options)(**masked_arguments),
    }
    # Quantus flips single values, not pixels, so its input has one channel.
    grayscale_model = torch.nn.Sequential(torch.nn.Conv2d(1, 3, 1), model).eval()
    torch.nn.init.ones_(grayscale_model[0].weight), torch.nn.init.zeros_(grayscale_model[0].bias)
    pixel_flipping = quantus.PixelFlipping(
        features_in_step=maps[0].size // 4, perturb_baseline=0.0, **metric_options
    )
    results["deletion"] = pixel_flipping(
        **{**arguments, "model": grayscale_model, "x_batch": x[:, :1].numpy().copy()}, softmax=True
    )
    flat = maps.reshape(len(maps), -1)
    results["rank_correlation"] = [
        quantus.similarity_func.correlation_spearman(flat[0].round(1), flat[1])
    ]
    return {f"quantus_{name}": np.array(values, np.float64) for name, values in results.items()}


def compute_color_transforms():
    x = to_channels_first(inputs.pattern(12, 14))
    results = {
        name: getattr(functional, f"adjust_{name}")(x, amount)
        for name, amount in inputs.COLOURS.items()
    }
    results["blur"] = functional.gaussian_blur(x, 11, 5.0)
    return {name: images.permute(0, 2, 3, 1) for name, images in results.items()}


if __name__ == "__main__":
    model, x = load_resnet(18), to_channels_first(inputs.photos(Path(sys.argv[1])))
    y = model(x).argmax(1)
    results = {
        "labels": y,
        **compute_logits(),
        **compute_explanations(model, x, y),
        **compute_quantus_metrics(model, x, y),
        **compute_color_transforms(),
    }
    arrays = {name: torch.as_tensor(value).detach().numpy() for name, value in results.items()}
    np.savez_compressed(Path(__file__).with_name("torch.npz"), **arrays)
