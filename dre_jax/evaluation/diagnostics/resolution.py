"""Diagnostics of attribution maps that are too coarse to be scored."""

import functools
import math

import jax
import numpy as np

from dre_jax import inference
from dre_jax.core.types import Explainer, Model, Variables
from dre_jax.data.dataset import Dataset

_SAMPLED_MASK_COUNT = 128


def compute_map_shape(
    model: Model, variables: Variables, explainer: Explainer, data: Dataset
) -> tuple[int, ...]:
    """Returns the shape of one raw map without its channels. It traces the model, at no cost."""
    shape = data.example_shape
    explain_fn = functools.partial(inference.explain_batch, model, explainer)
    x = jax.ShapeDtypeStruct((1, *shape), np.float32)
    return jax.eval_shape(explain_fn, variables, x, None)[0].shape[1 : max(len(shape), 2)]


def _describe_layer(model: Model, explainer: Explainer) -> str:
    layer = dict(explainer.spec.arguments).get("layer") if explainer.spec else None
    if not layer and model.backbone is not None:
        layer = model.backbone.module.get_default_layer()
    return f"the layer {layer!r}" if layer else "the default layer"


def diagnose_resolution(
    model: Model, explainer: Explainer, map_shape: tuple[int, ...], data: Dataset
) -> list[str]:
    """Reports maps of one cell, and masks that are smaller than a cell.

    Args:
        map_shape: The result of `compute_map_shape`.
    """
    input_shape = data.example_shape[: len(map_shape)]
    if math.prod(input_shape) == 1 == math.prod(map_shape):
        return ["The input has one feature, so there is no map to score: DEC and iAUC are omitted."]
    if map_shape == input_shape:
        return []
    map_size, input_size = (" x ".join(map(str, shape)) for shape in (map_shape, input_shape))
    subject = f"The map of {_describe_layer(model, explainer)} is {map_size}"
    if math.prod(map_shape) == 1:
        return [
            f"{subject} for inputs of {input_size}, so it is constant: it has no DEC or other map "
            "metric, and a loss on it has no effect. Set eval.layer and dre.layer to an earlier "
            "layer, or raise data.image_size."
        ]
    if data.read_masks is None:
        return []
    masks = data.read_masks(data.sample(_SAMPLED_MASK_COUNT).rows)
    areas = np.count_nonzero(masks.reshape(len(masks), -1), 1)
    cell_area = math.prod(input_shape) / math.prod(map_shape)
    if not areas.any() or np.median(areas[areas > 0]) >= cell_area:
        return []
    return [
        f"{subject}, and most masks are smaller than one of its cells ({cell_area:.0f} pixels), so "
        "even a perfect map has a low IoU, pointing game and energy in mask. Set eval.layer to an "
        "earlier layer, or raise data.image_size."
    ]
