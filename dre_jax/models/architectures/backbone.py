"""The base class of the built-in networks."""

import contextlib
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from dre_jax.core.errors import lookup_choice
from dre_jax.core.types import Variables

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
HEAD_NAME = "fc"
_COMPUTE_DTYPES = {"float32": None, "bfloat16": jnp.bfloat16, "highest": None}


class Features(NamedTuple):
    """The representation that a backbone computes before its head.

    Attributes:
        pooled: `[N, D]`, the input of the linear head `fc`.
        tokens: `[N, h, w, C]`, a ViT's final normalized patch tokens or a CNN's last feature map.
        attention: `[N, h, w]`, the attention of the class token (in SigLIP, of the pooling query)
            to the patches in the last attention layer, averaged over heads. `None` for a CNN.
    """

    pooled: Array
    tokens: Array
    attention: Array | None = None


class Backbone(nn.Module):
    """A feature extractor, followed by dropout and the linear head `fc`.

    Attributes:
        num_outputs: The size of the head. With 0 there is none, and the output is its input.
        dropout: The dropout rate before the head.
        precision: `"float32"`, `"bfloat16"`, or `"highest"`, which also keeps accelerators from
            rounding the operands of matrix products. Parameters and outputs are always float32.
    """

    num_outputs: int = 0
    dropout: float = 0.0
    precision: str = "float32"

    @nn.compact
    def __call__(self, x: Array, train: bool = False, **options: Any) -> tuple[Array, Features]:
        with contextlib.ExitStack() as stack:
            if self.precision == "highest":
                stack.enter_context(jax.default_matmul_precision("highest"))
            features = self.compute_features(x, train, **options)
            outputs = nn.Dropout(self.dropout, deterministic=not train)(features.pooled)
            if self.num_outputs:
                outputs = nn.Dense(self.num_outputs, name=HEAD_NAME)(outputs)
        return outputs, features

    def compute_features(self, x: Array, train: bool) -> Features:
        raise NotImplementedError

    def get_default_layer(self) -> str:
        """Returns the name of the layer that class activation maps explain by default."""
        raise NotImplementedError

    def is_repeatable(self) -> bool:
        """Returns the value of `Model.repeatable`."""
        return not self.dropout

    def init_variables(self, seed: int, channels: int, pretrained: bool) -> Variables:
        """Returns random variables for inputs with `channels` on their last axis.

        With `pretrained`, a checkpoint replaces all but the head, so the others may be zeros.
        """
        raise NotImplementedError

    def cast_input(self, x: Array) -> Array:
        return x.astype(lookup_choice("precision", self.precision, _COMPUTE_DTYPES) or x.dtype)
