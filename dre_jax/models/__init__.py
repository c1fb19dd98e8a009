"""Networks. Each factory returns a `Model` and its variables."""

from dre_jax.models.adapters.linen import from_linen
from dre_jax.models.adapters.nnx import from_nnx
from dre_jax.models.architectures.resnet import resnet18, resnet34, resnet50
from dre_jax.models.architectures.small_cnn import small_cnn
from dre_jax.models.architectures.tabular import mlp, unet
from dre_jax.models.architectures.vit import vit
from dre_jax.models.weights.exports import export

__all__ = [
    "export",
    "from_linen",
    "from_nnx",
    "mlp",
    "resnet18",
    "resnet34",
    "resnet50",
    "small_cnn",
    "unet",
    "vit",
]
