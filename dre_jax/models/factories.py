"""The public functions that return a built-in network and its variables."""

import functools
import os

from dre_jax.core.errors import UserError
from dre_jax.core.types import Model, Variables
from dre_jax.models.registry import AUTO, load_backbone

_IMAGENET_CLASS_COUNT = 1000


def from_pretrained(
    name_or_directory: str | os.PathLike[str],
    num_classes: int | None = None,
    *,
    live_batch_norm: bool = False,
    dropout: float = 0.0,
    precision: str = "float32",
    seed: int = 0,
) -> tuple[Model, Variables]:
    """Loads a ResNet, ViT, DINOv2, CLIP, SigLIP or ConvNeXt for RGB images in [0, 1] of any size.

    The checkpoint's own configuration determines the architecture and the input normalization.
    A missing or unused tensor is an error.

    Args:
        name_or_directory: A hub name such as `"facebook/dinov2-small"`, a model directory of
            Transformers, timm or OpenCLIP, or a file from `export`.
        num_classes: The size of a new head. By default the stored head is kept. If there is none,
            or with 0, the outputs are the pooled features.
        live_batch_norm: Whether a ResNet uses and updates batch statistics in training.
        dropout: The dropout rate before the head.
        precision: `"float32"`, `"bfloat16"`, or `"highest"` for float32 matrix products on GPUs
            and TPUs too.
        seed: The seed of a new head.
    """
    if num_classes is not None and num_classes < 0:
        raise UserError(f"num_classes must not be negative, got {num_classes}.")
    return load_backbone(
        AUTO,
        weights=os.fspath(name_or_directory),
        num_outputs=num_classes,
        live_batch_norm=live_batch_norm,
        dropout=dropout,
        precision=precision,
        seed=seed,
    )


def _get_head_size(num_classes: int | None, weights: str) -> int | None:
    return _IMAGENET_CLASS_COUNT if num_classes is None and not weights else num_classes


def resnet(
    depth: int,
    *,
    weights: str = "",
    num_classes: int | None = None,
    live_batch_norm: bool | None = None,
    dropout: float = 0.0,
    precision: str = "float32",
    seed: int = 0,
) -> tuple[Model, Variables]:
    """Returns a ResNet for RGB images in [0, 1] (He et al., 2016). Grad-CAM explains `layer4`.

    Args:
        depth: 18, 34 or 50.
        weights: A hub name such as `"timm/resnet50.tv_in1k"`, a model directory, a safetensors
            file with torchvision's parameter names, or `""` for random weights.
        num_classes: The size of a new head. By default, the head of `weights` is kept.
        live_batch_norm: Whether training uses and updates batch statistics. By default they are
            frozen if there are `weights`, as in the papers, and updated otherwise.
        dropout: The dropout rate before the head.
        precision: `"float32"`, `"bfloat16"` or `"highest"`.
    """
    return load_backbone(
        f"resnet{depth}",
        weights=os.fspath(weights),
        num_outputs=_get_head_size(num_classes, weights),
        live_batch_norm=not weights if live_batch_norm is None else live_batch_norm,
        dropout=dropout,
        precision=precision,
        seed=seed,
    )


resnet18 = functools.partial(resnet, 18)
resnet34 = functools.partial(resnet, 34)
resnet50 = functools.partial(resnet, 50)


def vit(
    *,
    weights: str = "",
    num_classes: int | None = None,
    width: int = 768,
    depth: int = 12,
    precision: str = "float32",
    seed: int = 0,
) -> tuple[Model, Variables]:
    """Returns a ViT, by default ViT-B/16 (Dosovitskiy et al., 2021), for RGB images in [0, 1].

    Grad-CAM explains the patch tokens that enter the last block's attention. Position embeddings
    are resized to the image, with antialiasing.

    Args:
        weights: A hub name such as `"google/vit-base-patch16-224"`, a model directory, a
            safetensors file, or `""` for random weights.
        num_classes: The size of a new head. By default, the head of `weights` is kept.
    """
    return load_backbone(
        "vit",
        weights=os.fspath(weights),
        num_outputs=_get_head_size(num_classes, weights),
        width=width,
        depth=depth,
        precision=precision,
        seed=seed,
    )


def small_cnn(
    *,
    num_classes: int,
    width: int = 16,
    depth: int = 4,
    channels: int = 3,
    dropout: float = 0.0,
    precision: str = "float32",
    seed: int = 0,
) -> tuple[Model, Variables]:
    """Returns `depth` convolutions with a total stride of 4, average pooling and a linear head."""
    return load_backbone(
        "small_cnn",
        num_outputs=num_classes,
        width=width,
        depth=depth,
        channels=channels,
        dropout=dropout,
        precision=precision,
        seed=seed,
    )


def mlp(
    *,
    features: int,
    outputs: int,
    width: int = 64,
    depth: int = 2,
    dropout: float = 0.0,
    precision: str = "float32",
    seed: int = 0,
) -> tuple[Model, Variables]:
    """Returns a perceptron with `depth` hidden layers, for inputs `[N, features]`."""
    return load_backbone(
        "mlp",
        num_outputs=outputs,
        width=width,
        depth=depth,
        channels=features,
        dropout=dropout,
        precision=precision,
        seed=seed,
    )


def unet(
    *, channels: int, width: int = 32, depth: int = 3, precision: str = "float32", seed: int = 0
) -> tuple[Model, Variables]:
    """Returns a U-Net of `depth` levels (Ronneberger et al., 2015) with one output per cell.

    The input's last channel is a land mask. Where it is 0, the other channels are ignored.
    """
    return load_backbone(
        "unet", width=width, depth=depth, channels=channels, precision=precision, seed=seed
    )
