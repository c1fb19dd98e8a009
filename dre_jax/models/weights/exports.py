"""Trained variables as one safetensors file, with their classes and preprocessing as metadata."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors.numpy

from dre_jax.core.types import Model, Variables
from dre_jax.models import registry
from dre_jax.models.weights import conversion
from dre_jax.models.weights.checkpoint import open_checkpoint, translate_safetensors_errors


def _get_architecture(variables: Variables, model: Model | None) -> dict[str, Any] | None:
    """Returns the architecture to export as, or `None` to name the tensors by their paths."""
    if model is not None and model.backbone is not None and model.backbone.format_name:
        return registry.describe_architecture(model.backbone)
    return registry.infer_architecture(variables)


def serialize_variables(
    variables: Variables,
    classes: Sequence[str],
    preprocessing: Mapping[str, Any],
    *,
    model: Model | None = None,
) -> bytes:
    """Returns the contents of the file that `export` writes."""
    metadata = {"classes": list(classes), "preprocessing": preprocessing}
    if architecture := _get_architecture(variables, model):
        checkpoint_format = registry.get_format(architecture["format"])
        tensors = conversion.convert_to_tensors(
            variables, checkpoint_format, architecture["prefix"]
        )
        # The modules normalize their input; PyTorch models expect it to be normalized.
        normalization = {key: architecture["config"][key] for key in ("mean", "std")}
        metadata["preprocessing"] = {**preprocessing, **normalization}
        metadata["architecture"] = architecture
    else:
        tensors = conversion.flatten_variables(variables)
    encoded = {key: json.dumps(value) for key, value in metadata.items()}
    return safetensors.numpy.save(tensors, {"dre_jax_format": "1", **encoded})


def _parse_metadata(content: bytes) -> dict[str, str]:
    """Returns the metadata of a valid safetensors file, which the library reads only from disk."""
    header_size = int.from_bytes(content[:8], "little")
    return json.loads(content[8 : 8 + header_size]).get("__metadata__") or {}


def deserialize_variables(content: bytes, like: Variables, source: str) -> Variables:
    """Returns the variables in an export, which must have the structure and shapes of `like`."""
    with translate_safetensors_errors(source):
        tensors = safetensors.numpy.load(content)
    declared = json.loads(_parse_metadata(content).get("architecture", "null"))
    if architecture := declared or registry.infer_architecture(like):
        checkpoint_format = registry.get_format(architecture["format"])
        return conversion.convert_from_tensors(
            tensors, like, checkpoint_format, architecture["prefix"], source
        )
    return conversion.unflatten_variables(tensors, like, source)


def export(
    path: str | Path,
    variables: Variables,
    classes: Sequence[str] = (),
    *,
    model: Model | None = None,
    **preprocessing: Any,
) -> None:
    """Writes `variables`, with the class names and any `preprocessing` (such as `size=224`).

    With a pretrained `model`, the tensors get the names and layout of the original checkpoint, and
    the file also stores the architecture and normalization, so `from_pretrained` loads it. Without
    `model`, a ResNet gets torchvision's names and ImageNet's normalization. The tensors of other
    models are named by their path, as in `params/fc/kernel`.
    """
    Path(path).write_bytes(serialize_variables(variables, classes, preprocessing, model=model))


def read_exported_classes(source: str) -> list[str] | None:
    """Returns the class names of a local export or model directory, if it declares them."""
    if not source or not Path(source).expanduser().exists():
        return None
    checkpoint = open_checkpoint(source)
    labels = checkpoint.config.get("id2label", {})
    names = [labels[index] for index in sorted(labels, key=int)]
    if names == [f"LABEL_{index}" for index in range(len(names))]:  # Transformers' placeholders.
        names = checkpoint.config.get("label_names") or []
    return checkpoint.read_metadata("classes") or names or None
