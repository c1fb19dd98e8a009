"""Predictions and maps for any number of examples, in bounded memory."""

import functools
import logging
import math
from collections.abc import Callable

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from dre_jax import explainers, tasks
from dre_jax.checks import inputs
from dre_jax.checks.declarations import detach_declaration
from dre_jax.checks.models import CheckedModel, check_model, to_targets
from dre_jax.core import batch_size
from dre_jax.core.errors import UserError, format_choices
from dre_jax.core.types import Explainer, Model, PyTree, Variables
from dre_jax.data.dataset import Dataset
from dre_jax.data.loaders import prefetch
from dre_jax.runtime import sharding

_logger = logging.getLogger(__name__)


def choose_batch_size(example_shape: tuple[int, ...], count: int) -> int:
    """Returns a batch size at which `count` examples need at most 25% padding.

    It has three significant bits, so that inputs of many lengths share a few compiled programs.
    """
    max_size = batch_size.estimate_batch_size(example_shape) * jax.device_count()
    balanced_size = math.ceil(count / math.ceil(count / max_size))
    granularity = 1 << max(balanced_size.bit_length() - 3, 0)
    return sharding.round_up_to_devices(
        min(math.ceil(balanced_size / granularity) * granularity, max_size)
    )


def map_batches(
    function: Callable[..., PyTree], read: Callable[[np.ndarray], tuple], count: int, size: int
) -> PyTree:
    """Concatenates `function(*read(indices))` over batches of `size`. Each host reads its slice."""
    host_slice = sharding.get_host_slice(size)

    def read_batch(start: int) -> tuple:
        # The last batch repeats its final example, to keep the compiled shape.
        return read(np.minimum(np.arange(start, start + size), count - 1)[host_slice])

    gathered, pending = [], None
    for arguments in prefetch(read_batch, range(0, count, size)):
        previous, pending = pending, function(*sharding.shard_batch(arguments))
        if previous is not None:
            gathered.append(sharding.gather(previous))
    gathered.append(sharding.gather(pending))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *gathered)


@functools.partial(jax.jit, static_argnums=0)
def predict_batch(model: Model, variables: Variables, x: Array) -> Array:
    """Returns the outputs of one batch."""
    return model.apply(variables, tasks.scale_pixels(x))[0]


@functools.partial(jax.jit, static_argnums=(0, 1), static_argnames="has_single_logit")
def explain_batch(
    model: Model,
    explainer: Explainer,
    variables: Variables,
    x: Array,
    target: Array | None,
    seed: int = 0,
    *,
    has_single_logit: bool = False,
) -> tuple[Array, Array, Array]:
    """Returns the raw maps, the rendered maps and the outputs of one batch.

    With `has_single_logit`, the default target is the class that the sign of the output predicts.
    """
    x = tasks.scale_pixels(x)
    if target is None and has_single_logit:
        target = tasks.infer_class(model.apply(variables, x)[0])
    raw, outputs, _ = explainer.attribute(model, variables, x, target, key=jax.random.key(seed))
    return raw, explainer.show(raw, x.shape), outputs


def make_reader(
    x: ArrayLike | Dataset,
) -> tuple[Callable[[np.ndarray], np.ndarray], int, tuple[int, ...]]:
    """Returns a function from indices to inputs, the example count and the example shape."""
    if isinstance(x, Dataset):
        if not len(x):
            raise UserError("The data set must have at least one example, got 0.")
        return x.inputs, len(x), x.example_shape
    values = inputs.to_model_input(x)
    inputs.check_batch_rank(values)
    return values.__getitem__, len(values), values.shape[1:]


def check_inputs(
    model: Model, variables: Variables, x: ArrayLike | Dataset, classification: bool | None = None
) -> tuple[CheckedModel, Callable[[np.ndarray], np.ndarray], int]:
    """Checks `x` against `model`. Returns the checked model, a reader of `x`, and its length.

    The task is `classification` or, by default, that of the model's run or of a `Dataset`.
    """
    read, count, shape = make_reader(x)
    declaration = detach_declaration(model)[1]
    features: tuple[str, ...] = ()
    if isinstance(x, Dataset):
        features = x.features
        if declaration is None:
            classification = bool(x.classes) if classification is None else classification
        elif shape != declaration.example_shape:
            raise UserError(
                f"The run's examples have the shape {declaration.example_shape}, got a data set "
                f"with examples of {shape}."
            )
        elif features and features[: len(declaration.features)] != declaration.features:
            raise UserError(
                f"The run's features are {format_choices(declaration.features)}, got a data set "
                f"with {format_choices(features)}."
            )
    sample = inputs.to_model_input(read(inputs.choose_sample_indices(count)))
    checked = check_model(
        model, variables, sample, classification=classification, has_features=bool(features)
    )
    return checked, read, count


def prepare_model(
    model: Model, variables: Variables, data: Dataset, *, allow_unnamed_outputs: bool = False
) -> Model:
    """Checks a model against the inputs and labels of `data`, and returns one that outputs logits.

    Equal arguments give an equal model, so compiled code is reused. Call `align_classes` first.

    Args:
        allow_unnamed_outputs: Whether the model may have more outputs than `data` has class names.
            Training can allow it, since it assigns the outputs to the classes.
    """
    checked, _, _ = check_inputs(model, variables, data, bool(data.classes))
    class_count, output_count = len(data.classes), checked.output_count
    if class_count > checked.class_count:
        raise UserError(
            f"The data has {class_count} classes, but the model {output_count} outputs."
        )
    if not class_count and output_count != 1:
        raise UserError(
            f"Float labels mean regression, but the model has {output_count} outputs. "
            "Class labels must have an integer dtype."
        )
    if 0 < class_count < output_count and not (allow_unnamed_outputs or data.has_index_classes):
        raise UserError(
            f"The data has {class_count} class names ({format_choices(data.classes)}), but the "
            f"model has {output_count} outputs. Pass the names of all outputs, in order, as the "
            "classes argument of the Dataset constructor."
        )
    return checked.make_logit_model(variables)


def align_classes[Other: (Dataset, None, Dataset | None)](
    model: Model, variables: Variables, data: Dataset, other: Other
) -> tuple[Dataset, Other]:
    """Returns `data` and `other` with the same classes, in the order of the model's outputs.

    The classes are those of the model's run, or else the longer list of names. Where all labels
    are integers, they are the indices of all outputs.
    """
    datasets = [data] if other is None else [data, other]
    if len({bool(dataset.classes) for dataset in datasets}) > 1:
        raise UserError(
            "Both data sets must have the same classes, but one has float labels, which mean "
            "regression. Class labels must have an integer dtype."
        )
    if not data.classes:
        return data, other
    declaration = detach_declaration(model)[1]
    if declaration and declaration.classes:
        classes = declaration.classes
    elif named := [dataset.classes for dataset in datasets if not dataset.has_index_classes]:
        classes = max(named, key=len)
    else:
        class_count = check_inputs(model, variables, data)[0].class_count
        classes = tuple(map(str, range(max(class_count, *(len(d.classes) for d in datasets)))))
    if other is None:
        return data.with_classes(classes), other
    return data.with_classes(classes), other.with_classes(classes)


def sample_channel_values(x: ArrayLike | Dataset) -> np.ndarray:
    """Returns the pixels or table rows of up to 256 evenly spaced examples: `[N, channels]`."""
    read, count, shape = make_reader(x)
    indices = inputs.choose_sample_indices(count, 256)
    return tasks.scale_pixels(read(indices)).reshape(-1, shape[-1])


def predict(
    model: Model, variables: Variables, x: ArrayLike | Dataset, *, batch_size: int | None = None
) -> np.ndarray:
    """Returns the outputs. Images are `[N, H, W, C]`, as floats in [0, 1] or as `uint8`."""
    variables = sharding.replicate(variables)
    checked, read, count = check_inputs(model, variables, x)
    return map_batches(
        functools.partial(predict_batch, checked.model, variables),
        lambda indices: (read(indices),),
        count,
        sharding.round_up_to_devices(batch_size or choose_batch_size(checked.example_shape, count)),
    )


def predict_rows(model: Model, variables: Variables, data: Dataset) -> np.ndarray:
    """Returns outputs `[N, K]`. A dense output is reduced to its centre cell."""
    variables = sharding.replicate(variables)
    return map_batches(
        lambda x: tasks.take_center(predict_batch(model, variables, x)),
        lambda indices: (data.inputs(indices),),
        len(data),
        choose_batch_size(data.example_shape, len(data)),
    ).reshape(len(data), -1)


def predict_and_explain(
    model: Model,
    variables: Variables,
    x: ArrayLike | Dataset,
    explainer: Explainer | None = None,
    *,
    target: ArrayLike | None = None,
    classification: bool | None = None,
    raw: bool = False,
    seed: int = 0,
    batch_size: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the logits or regression outputs, and the maps of `explain`, from one pass."""
    variables = sharding.replicate(variables)
    checked, read, count = check_inputs(model, variables, x, classification)
    model, shape = checked.make_logit_model(variables), checked.example_shape
    explainer = explainer or explainers.get_default_explainer((count, *shape), not checked.is_dense)
    targets = to_targets(target, count, checked)
    has_single_logit = targets is None and checked.output_count == 1

    def explain_inputs(x: Array, target: Array | None) -> tuple[Array, Array]:
        raw_maps, rendered_maps, outputs = explain_batch(
            model, explainer, variables, x, target, seed, has_single_logit=has_single_logit
        )
        return outputs, raw_maps if raw else rendered_maps

    outputs, maps = map_batches(
        explain_inputs,
        lambda indices: (read(indices), None if targets is None else targets[indices]),
        count,
        sharding.round_up_to_devices(batch_size or choose_batch_size(shape, count)),
    )
    is_task_assumed = checked.classification is None and model is checked.model
    if has_single_logit and is_task_assumed and (outputs < 0).any():
        _logger.warning(
            "The model's single output is explained as a logit, so its maps are negated where it "
            "is negative. Pass classification=False for regression, or True to confirm."
        )
    return outputs, maps


def explain(
    model: Model,
    variables: Variables,
    x: ArrayLike | Dataset,
    explainer: Explainer | None = None,
    *,
    target: ArrayLike | None = None,
    classification: bool | None = None,
    raw: bool = False,
    seed: int = 0,
    batch_size: int | None = None,
) -> np.ndarray:
    """Computes attribution maps: `[N, H, W]` for images, `[N, F]` for a table.

    A classifier's maps explain its logits, also if it ends in a softmax or a sigmoid.

    Args:
        explainer: By default, Grad-CAM for images and the input gradient for anything else.
        target: The class to explain, for each example or for all. By default, the predicted one.
        classification: Whether a single output is the logit of class 1, which is negated to
            explain class 0, or a regression value. By default, the run of a model from `load`
            decides, or the labels if `x` is a `Dataset`. Otherwise one output per example is a
            logit, and one output per cell of a grid is a regression value.
        raw: Whether to return unrendered maps: signed, at the explainer's resolution and channels.
        seed: Seeds the noise of a sampling explainer.
    """
    return predict_and_explain(
        model,
        variables,
        x,
        explainer,
        target=target,
        classification=classification,
        raw=raw,
        seed=seed,
        batch_size=batch_size,
    )[1]
