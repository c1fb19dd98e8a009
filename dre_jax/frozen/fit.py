"""The Python entry point of training a linear head on a frozen backbone."""

from typing import Any, NamedTuple

from dre_jax import inference, methods
from dre_jax.core.errors import UserError, format_choices, lookup_choice
from dre_jax.core.types import Method, Model, Variables
from dre_jax.data import splits
from dre_jax.data.dataset import Dataset
from dre_jax.data.sampler import index_groups
from dre_jax.frozen import baselines, masked_head
from dre_jax.frozen.encoder import POOLINGS, Encoder
from dre_jax.frozen.feature_cache import FrozenBackbone
from dre_jax.frozen.linear_head import balance_weights
from dre_jax.frozen.masks import DEFAULT_MASK_WEIGHTS, MaskSource, is_self_supervised
from dre_jax.frozen.selection import Validation
from dre_jax.training.selection import check_selection_metric

CACHED_METHODS = ("erm", "group_dro", "dre_masked")
"""The methods that need no pass through the backbone once its features are cached."""


class HeadFit(NamedTuple):
    """A trained model, and how it was chosen.

    Attributes:
        model: The given model or, with another pooling, an object-centric model on its backbone.
        selected: The chosen hyperparameters and their validation metrics.
        masks: The training masks, if the method or the pooling used any.
    """

    model: Model
    variables: Variables
    selected: dict[str, Any]
    masks: MaskSource | None


def fit_head(
    model: Model,
    variables: Variables,
    data: Dataset,
    method: Method | None = None,
    *,
    validation: Dataset | None = None,
    balance: str = "class",
    selection_metric: str = "",
    positive_class: str = "",
    pooling: str = "auto",
    mask_source: str = "auto",
    mask_weights: str = DEFAULT_MASK_WEIGHTS,
    seed: int = 0,
) -> HeadFit:
    """Trains the head of a pretrained image classifier on features that are cached on disk.

    The problem is convex and is solved for a range of L2 weights. Validation data chooses among
    them, and then calibrates the probabilities. Images are not augmented.

    Args:
        model: A model from `dj.models` with one output per class, such as
            `from_pretrained("facebook/dinov2-small", num_classes)`.
        method: `dre_masked()`, the default, `erm()` or `group_dro()`.
        validation: By default, a fifth of `data` is held out.
        balance: What the loss is balanced over: `"domain"`, `"class"`, `"group"` or `"none"`.
        selection_metric: A task metric of `evaluate`. By default, the mean accuracy over domains.
        positive_class: The class that a binary `selection_metric` scores.
        pooling: `"backbone"`; or, for DINOv2, `"foreground"` to append the mean token of the
            foreground, or `"crop"` to do so on a crop to it. With `"auto"`, `dre_masked` crops if
            there are annotated masks and else pools the foreground, and other methods do neither.
        mask_source: `"annotation"`, `"attention"`, or `"auto"`: the annotations, predicted for the
            examples without one, and the attention if no example has one.
        mask_weights: The ViT that finds foregrounds, unless `model` is itself a DINOv2.

    Returns:
        The `model` and `variables` to use, and the `selected` hyperparameters.
    """
    method = method or methods.dre_masked()
    name = method.spec.name if method.spec else "a custom method"
    if name not in CACHED_METHODS:
        raise UserError(f"fit_head supports {format_choices(CACHED_METHODS)}, got {name}.")
    if not (data.has_images and data.classes and model.head):
        raise UserError(
            "A frozen backbone requires images with class labels, and a model with a head, got "
            f"examples of shape {data.example_shape} and labels of dtype {data.labels.dtype}."
        )
    lookup_choice("pooling", pooling, dict.fromkeys(("auto", *POOLINGS)))
    if validation is None:
        data, validation = splits.split_validation(data, splits.FRACTION, seed)
    data, validation = inference.align_classes(model, variables, data, validation)
    inference.prepare_model(model, variables, data)
    check_selection_metric(selection_metric, validation)

    backbone = FrozenBackbone(model, variables)
    can_pool = is_self_supervised(backbone)
    if pooling not in ("auto", "backbone") and not can_pool:
        raise UserError(f"pooling={pooling!r} requires a DINOv2 backbone.")
    masks = None
    if method.needs_masks or pooling not in ("auto", "backbone"):
        masks = MaskSource(data, mask_source, backbone if can_pool else mask_weights)
    if pooling == "auto":
        pooling = "backbone"
        if masks and can_pool:
            pooling = "crop" if masks.is_annotated.any() else "foreground"
    mask_head = masks.segmenter.head if masks and pooling != "backbone" else None
    encoder = Encoder(backbone, pooling, mask_head)

    weights, validation_weights = (
        balance_weights(index_groups(part, balance)) for part in (data, validation)
    )
    criterion = Validation(validation, validation_weights, selection_metric, positive_class)
    if method.needs_masks:
        assert masks is not None and method.spec is not None
        arguments = dict(method.spec.arguments)
        best = masked_head.fit_masked_head(encoder, masks, weights, criterion, arguments, seed)
    elif method.grouping:
        best = baselines.fit_group_dro_head(encoder, data, method.grouping, criterion)
    else:
        best = baselines.fit_erm_head(encoder, data, weights, criterion)
    return HeadFit(*best.encoder.attach_head(best.head), best.record, masks)
