"""Conversion between Flax variables and the tensors of a checkpoint."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from flax import traverse_util

from dre_jax.core.errors import UserError, format_choices
from dre_jax.core.types import Variables
from dre_jax.models.architectures.backbone import HEAD_NAME
from dre_jax.models.weights.checkpoint import Checkpoint

Renames = Mapping[str, str | Callable[[re.Match[str]], str]]
_Path = tuple[str, ...]
_FUSED_ORDER = {"query": 0, "key": 1, "value": 2}


class CheckpointFormat(NamedTuple):
    """How one library stores one architecture.

    Attributes:
        parse_config: Returns the module's fields, or `None` for a checkpoint of another format.
        renames: Regular expressions and replacements, applied in order, from a variable's dotted
            path to its tensor name. Variables with the same name are fused along the first axis.
        head: The name of the linear head.
        prefix: Matches the optional prefix of the backbone's names, such as `vit.`. A rename that
            starts with `/` is exempt from it.
        ignored: Matches the tensors that are not part of the image model, such as a text encoder.
        views: For the names that a key matches, a further view of the array in PyTorch's layout.
    """

    parse_config: Callable[[Checkpoint], dict[str, Any] | None]
    renames: Renames
    head: str
    prefix: str = ""
    ignored: str = r"num_batches_tracked$|position_ids$"
    views: Mapping[str, Callable[[np.ndarray], np.ndarray]] = {}


def view_patch_kernel(weight: np.ndarray) -> np.ndarray:
    """Views a dense layer on flattened RGB patches as the weight of a convolution."""
    size = math.isqrt(weight.shape[1] // 3)
    return weight.T.reshape(size, size, 3, -1).transpose(3, 2, 0, 1)


def _get_tensor_name(path: _Path, checkpoint_format: CheckpointFormat, prefix: str) -> str:
    name = ".".join(path[1:])
    if path[1] == HEAD_NAME:
        name = ".".join([checkpoint_format.head, *path[2:]])
    else:
        for pattern, replacement in checkpoint_format.renames.items():
            name = re.sub(pattern, replacement, name)
        name = name[1:] if name.startswith("/") else prefix + name
    return re.sub(r"\.(kernel|scale)$", ".weight", name)


def _get_tensor_views(
    arrays: Mapping[_Path, np.ndarray], checkpoint_format: CheckpointFormat, prefix: str
) -> dict[str, list[np.ndarray]]:
    """Returns the parts of each tensor as views of `arrays`, for both reading and writing."""
    views: dict[str, list[np.ndarray]] = {}
    for path in sorted(arrays, key=lambda path: _FUSED_ORDER.get(path[-2], 0)):
        name, view = _get_tensor_name(path, checkpoint_format, prefix), arrays[path]
        if path[-1] == "kernel":
            view = view.transpose(3, 2, 0, 1) if view.ndim == 4 else view.T
        for pattern, view_fn in checkpoint_format.views.items():
            if re.search(pattern, name):
                view = view_fn(view)
        views.setdefault(name, []).append(view)
    return views


def convert_to_tensors(
    variables: Variables, checkpoint_format: CheckpointFormat, prefix: str
) -> dict[str, np.ndarray]:
    """Returns the state dict of the equivalent PyTorch model."""
    arrays = {path: np.asarray(x) for path, x in traverse_util.flatten_dict(variables).items()}
    tensors = {}
    for name, parts in _get_tensor_views(arrays, checkpoint_format, prefix).items():
        tensors[name] = np.ascontiguousarray(np.concatenate(parts))
        if name.endswith("running_mean"):
            tensors[name.replace("running_mean", "num_batches_tracked")] = np.zeros((), np.int64)
    return tensors


def _check_shapes(
    expected: Mapping[str, tuple[int, ...]], tensors: Mapping[str, np.ndarray], source: str
) -> None:
    """Raises a `UserError` unless `tensors` has exactly the `expected` names and shapes."""
    mismatches = {
        "missing tensors": sorted(expected.keys() - tensors.keys()),
        "unused tensors": sorted(tensors.keys() - expected.keys()),
        "wrong shapes": [
            f"{name} is {tensors[name].shape} instead of {shape}"
            for name, shape in expected.items()
            if name in tensors and tensors[name].shape != shape
        ],
    }
    causes = [f"{kind}: {format_choices(names, 3)}" for kind, names in mismatches.items() if names]
    if causes:
        raise UserError(
            f"The weights {source} do not match the model ({'; '.join(causes)}). "
            "Check that model.name and model.weights name the same architecture."
        )


def convert_from_tensors(
    tensors: Mapping[str, np.ndarray],
    like: Variables,
    checkpoint_format: CheckpointFormat,
    prefix: str,
    source: str,
) -> Variables:
    """Returns `tensors` in the structure of `like`. A missing or unused tensor is an error."""
    arrays = {
        path: np.empty(leaf.shape, np.float32)
        for path, leaf in traverse_util.flatten_dict(like).items()
    }
    views = _get_tensor_views(arrays, checkpoint_format, prefix)
    _check_shapes(
        {name: (sum(map(len, parts)), *parts[0].shape[1:]) for name, parts in views.items()},
        {name: x for name, x in tensors.items() if not re.search(checkpoint_format.ignored, name)},
        source,
    )
    for name, parts in views.items():
        for view, values in zip(parts, np.split(tensors[name], len(parts)), strict=True):
            view[...] = values
    return traverse_util.unflatten_dict(arrays)


def flatten_variables(variables: Variables) -> dict[str, np.ndarray]:
    """Returns the variables by their path, such as `params/fc/kernel`."""
    leaves = traverse_util.flatten_dict(dict(variables), sep="/")
    return {name: np.array(leaf, order="C") for name, leaf in leaves.items()}


def unflatten_variables(
    tensors: Mapping[str, np.ndarray], like: Variables, source: str
) -> Variables:
    """Inverts `flatten_variables`, with the structure, shapes and dtypes of `like`."""
    leaves = traverse_util.flatten_dict(dict(like), sep="/")
    _check_shapes({name: leaf.shape for name, leaf in leaves.items()}, tensors, source)
    return traverse_util.path_aware_map(
        lambda path, leaf: tensors["/".join(map(str, path))].astype(leaf.dtype), dict(like)
    )


def split_head(
    tensors: Mapping[str, np.ndarray], head: str
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Separates the backbone's tensors from the head's.

    A linear layer in a `Sequential`, such as `fc.1` after a dropout, is renamed to `head`.
    """
    root = re.sub(r"\.\d+$", "", head)
    head_tensors = {name: x for name, x in tensors.items() if name.startswith(f"{root}.")}
    backbone_tensors = {name: x for name, x in tensors.items() if name not in head_tensors}
    layer_names = {name.rpartition(".")[0] for name in head_tensors}
    if len(layer_names) == 1 and re.fullmatch(rf"{re.escape(root)}(\.\d+)?", min(layer_names)):
        head_tensors = {f"{head}.{name.rpartition('.')[2]}": x for name, x in head_tensors.items()}
    return backbone_tensors, head_tensors
