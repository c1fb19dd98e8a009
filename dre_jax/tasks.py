"""The interpretation of outputs and labels, and the task loss. Custom methods import it.

Integer labels are classes, scored from one logit per class, or from a single logit for two classes.
Float labels are regression targets. A dense output `[N, H, W, K]` is scored at its center cell.
"""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike


def is_classification(labels: ArrayLike) -> bool:
    """Returns whether `labels` are class indices and not regression targets."""
    return not jnp.issubdtype(jnp.result_type(labels), jnp.floating)


def scale_pixels[AnyArray: (Array, np.ndarray)](x: AnyArray) -> AnyArray:
    """Scales `uint8` pixels to [0, 1]. Transferring bytes takes a quarter of the bandwidth."""
    return x / np.float32(255) if x.dtype == np.uint8 else x


def take_center[AnyArray: (Array, np.ndarray)](values: AnyArray) -> AnyArray:
    """Returns the center cell of outputs `[N, H, W, K]` or targets `[N, H, W]`, else `values`."""
    return values[:, values.shape[1] // 2, values.shape[2] // 2] if values.ndim > 2 else values


def _flatten_outputs(outputs: Array) -> Array:
    return take_center(outputs).reshape(len(outputs), -1)


def to_class_logits(outputs: Array) -> Array:
    """Returns one logit per class: a single logit `z` becomes `(0, z)`."""
    logits = _flatten_outputs(outputs)
    return jnp.pad(logits, ((0, 0), (1, 0))) if logits.shape[1] == 1 else logits


@jax.jit  # Reports call it on host arrays, where each operation would compile separately.
def to_probabilities(outputs: Array) -> Array:
    """Returns the class probabilities `[N, K]`."""
    return jax.nn.softmax(to_class_logits(outputs))


def select_class(values: Array, classes: Array) -> Array:
    """Returns `values[i, classes[i]]`, as a product whose gradient needs no scatter."""
    return jnp.sum(values * jax.nn.one_hot(classes, values.shape[-1], dtype=values.dtype), -1)


def infer_class(outputs: Array) -> Array:
    """Returns the index of the largest logit or, for a single logit, 0 if it is negative."""
    columns = _flatten_outputs(outputs)
    return jnp.int32(columns[:, 0] >= 0) if columns.shape[1] == 1 else jnp.argmax(columns, -1)


def infer_target(outputs: Array) -> Array:
    """Returns the predicted class or, for a single output, a float target that selects it."""
    columns = _flatten_outputs(outputs)
    return jnp.zeros(len(columns)) if columns.shape[1] == 1 else jnp.argmax(columns, -1)


def compute_target_score(outputs: Array, target: Array | None) -> Array:
    """Returns the scalar that an explainer attributes, for each example.

    That is the logit of the target class, or the regression output. A single logit is evidence
    for class 1, so it is negated for class 0.
    """
    target = infer_target(outputs) if target is None else target
    columns = _flatten_outputs(outputs)
    if not is_classification(target):
        return columns[:, 0]
    if columns.shape[1] == 1:
        return jnp.where(target == 0, -columns[:, 0], columns[:, 0])
    return select_class(columns, target)


def task_loss(outputs: Array, labels: Array) -> Array:
    """Returns each example's cross-entropy, or its mean absolute error over non-NaN targets."""
    chex.assert_equal_shape_prefix([outputs, labels], 1)
    if is_classification(labels):
        return optax.softmax_cross_entropy_with_integer_labels(to_class_logits(outputs), labels)
    labels = labels.reshape(len(labels), -1)
    is_labeled = ~jnp.isnan(labels)
    residuals = jnp.abs(outputs.reshape(labels.shape) - jnp.nan_to_num(labels))
    return jnp.sum(residuals * is_labeled, -1) / jnp.maximum(jnp.sum(is_labeled, -1), 1)
