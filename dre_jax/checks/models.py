"""Checks a model against a sample of its inputs, and decides what its outputs mean."""

import functools
import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from dre_jax.checks import inputs, logits
from dre_jax.checks.declarations import detach_declaration
from dre_jax.core.errors import UserError
from dre_jax.core.types import Model, Variables

_TRACED_BATCH_SIZE = 2  # A model that calls `squeeze` would drop a batch axis of size 1.
_TABULAR_BACKBONES = ("MLP", "UNet")


class CheckedModel(NamedTuple):
    """A model that accepts the checked inputs.

    Attributes:
        model: The model, without its declaration.
        example_shape: The shape of one input.
        output_shape: The shape of one example's outputs.
        classification: Whether the outputs score classes. `None` for a single output per example
            whose task is not declared.
    """

    model: Model
    example_shape: tuple[int, ...]
    output_shape: tuple[int, ...]
    classification: bool | None

    @property
    def is_dense(self) -> bool:
        """Whether the outputs have the spatial axes of a grid."""
        return len(self.output_shape) > 1

    @property
    def output_count(self) -> int:
        """The number of outputs of an example or, if they are dense, of its center cell."""
        return math.prod(self.output_shape[2:] if self.is_dense else self.output_shape)

    @property
    def class_count(self) -> int:
        """The number of classes that a classifier scores. A single logit scores two."""
        return max(self.output_count, 2)

    def make_logit_model(self, variables: Variables) -> Model:
        """Returns the model without a classifier's final activation. Built-in ones have none."""
        if self.classification is False or self.model.backbone is not None:
            return self.model
        return logits.to_logit_model(self.model, variables, self.example_shape)


@functools.partial(jax.jit, static_argnums=0)
def _apply_model(model: Model, variables: Variables, x: Array) -> Any:
    return model.apply(variables, x)


def _trace_output_shape(
    model: Model, variables: Variables, example_shape: tuple[int, ...]
) -> tuple[int, ...]:
    x = jax.ShapeDtypeStruct((_TRACED_BATCH_SIZE, *example_shape), "float32")
    layout_hint = "x must be [N, H, W, C] for images, with the channels last, or [N, F] for a table"
    try:
        returned = _apply_model.eval_shape(model, variables, x)
    except UserError:
        raise
    except Exception as error:  # The errors of Flax have no narrower base class in this layer.
        cause = str(error).strip().partition("\n")[0][:300]
        raise UserError(
            f"The model fails on examples of shape {example_shape}; {layout_hint}. "
            f"{type(error).__name__}: {cause}"
        ) from error
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise UserError("Model.apply must return the pair (outputs, state); the state may be {}.")
    outputs = returned[0]
    if not isinstance(outputs, jax.ShapeDtypeStruct):
        paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(outputs)]
        raise UserError(
            f"The model's outputs must be one array, got a {type(outputs).__name__} with the "
            f"entries {', '.join(paths)}. Select one with the output argument of from_linen or "
            "from_nnx, or return only that one from the apply and split functions of a Model."
        )
    if outputs.shape[:1] != x.shape[:1]:
        raise UserError(
            f"The model's outputs must have one row per example, got shape {outputs.shape} for "
            f"inputs of shape {x.shape}; {layout_hint}."
        )
    return outputs.shape[1:]


def _check_builtin_image_inputs(sample: np.ndarray) -> None:
    if sample.ndim != 4:
        raise UserError(inputs.describe_missing_axis(sample))
    inputs.check_pixel_scale(sample)
    if inputs.is_normalized(sample):
        raise UserError(
            f"Float images must be in [0, 1], got x in [{sample.min():.4g}, {sample.max():.4g}]. "
            "The model normalizes its inputs itself: pass the images without normalization."
        )


def check_model(
    model: Model,
    variables: Variables,
    sample: np.ndarray,
    *,
    classification: bool | None = None,
    has_features: bool = False,
) -> CheckedModel:
    """Raises `UserError` unless `model` maps inputs such as `sample` to one array of outputs.

    Args:
        sample: Some of the inputs, as `to_model_input` returns them.
        classification: The task, if the caller knows it. Otherwise the model's declaration
            decides, and then the output shape.
        has_features: Whether the inputs are known to be table rows or grid patches, not images.
    """
    model, declaration = detach_declaration(model)
    example_shape = sample.shape[1:]
    if declaration:
        has_features |= bool(declaration.features)
        classification = bool(declaration.classes) if classification is None else classification
    if not has_features:
        inputs.check_layout(sample)
        if model.backbone and type(model.backbone.module).__name__ not in _TABULAR_BACKBONES:
            _check_builtin_image_inputs(sample)
    if declaration:
        expected = declaration.example_shape
        if (len(example_shape), example_shape[-1]) != (len(expected), expected[-1]):
            raise UserError(
                f"The run's examples have the shape {expected}, got examples of {example_shape}."
            )
    output_shape = _trace_output_shape(model, variables, example_shape)
    checked = CheckedModel(model, example_shape, output_shape, classification)
    if not (has_features or checked.is_dense):
        inputs.check_pixel_scale(sample)
    if classification is None and (checked.output_count > 1 or checked.is_dense):
        return checked._replace(classification=checked.output_count > 1)
    return checked


def to_targets(target: ArrayLike | None, count: int, checked: CheckedModel) -> np.ndarray | None:
    """Returns `count` class indices, or the float targets that select a regression output."""
    if target is None:
        return None if checked.classification is not False else np.zeros(count, np.float32)
    values = np.asarray(target)
    if values.shape not in ((), (count,)) or values.dtype.kind not in "iubf":
        raise UserError(
            f"target must be a number or an array of shape ({count},), "
            f"got shape {values.shape} and dtype {values.dtype}."
        )
    is_float = values.dtype.kind == "f"
    if checked.classification is False:
        if not is_float and values.any():
            raise UserError(
                f"A regression output has no classes, got target={values.max()}. Omit target, or "
                "pass classification=True."
            )
        return np.zeros(count, np.float32)
    if is_float and checked.classification is None:
        raise UserError(
            f"target must be an integer class, got dtype {values.dtype}. If the model's single "
            "output is a regression value, pass classification=False."
        )
    is_valid = (values >= 0) & (values < checked.class_count) & (values == values // 1)
    if not is_valid.all():
        raise UserError(
            f"target must be a class from 0 to {checked.class_count - 1}, "
            f"got values in [{values.min()}, {values.max()}]."
        )
    return np.broadcast_to(values, count).astype(np.int32)
