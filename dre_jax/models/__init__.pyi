from .adapters.linen import from_linen
from .adapters.nnx import from_nnx
from .factories import from_pretrained, mlp, resnet18, resnet34, resnet50, small_cnn, unet, vit
from .weights.exports import export

__all__ = [
    "export",
    "from_linen",
    "from_nnx",
    "from_pretrained",
    "mlp",
    "resnet18",
    "resnet34",
    "resnet50",
    "small_cnn",
    "unet",
    "vit",
]
