"""Builds a `Model` from a built-in module."""

import functools
from typing import NamedTuple

from dre_jax.core.types import Model
from dre_jax.models.adapters.linen import from_linen
from dre_jax.models.architectures.backbone import HEAD_NAME, Backbone


class BackboneInfo(NamedTuple):
    """The value of `Model.backbone`: the module, and the names under which it is exported."""

    module: Backbone
    format_name: str
    prefix: str


@functools.cache
def wrap_backbone(info: BackboneInfo) -> Model:
    """Returns the model of a module. Equal modules share one model, and so its compiled code."""
    module = info.module
    model = from_linen(
        module,
        module.get_default_layer(),
        repeatable=module.is_repeatable(),
        head=HEAD_NAME if module.num_outputs else None,
        output=0,
    )
    return model._replace(backbone=info)
