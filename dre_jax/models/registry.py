"""The backbones that `model.name` selects, and their construction from a checkpoint.

An *architecture* is a JSON-serializable dictionary from which a model is built offline. `config`
holds the module's fields, `format` the name of its `CheckpointFormat`, and `prefix` the prefix of
its tensor names.
"""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from dre_jax.core.errors import UserError, lookup_choice
from dre_jax.core.types import Model, Variables
from dre_jax.models.architectures import convnext, resnet, small_cnn, tabular, vit
from dre_jax.models.architectures.backbone import HEAD_NAME, Backbone
from dre_jax.models.assembly import BackboneInfo, wrap_backbone
from dre_jax.models.formats import convnext as convnext_formats
from dre_jax.models.formats import resnet as resnet_formats
from dre_jax.models.formats import vit as vit_formats
from dre_jax.models.formats.configs import parse_normalization
from dre_jax.models.weights import conversion
from dre_jax.models.weights.checkpoint import Checkpoint, open_checkpoint

AUTO = "auto"


class BackboneSpec(NamedTuple):
    """One value of `model.name`.

    Attributes:
        module_type: The module, whose fields receive `model.width`, `model.depth` and so on.
        config: The fields that the name fixes, whatever the checkpoint or the options declare.
        formats: The checkpoint formats of the module. The first applies to a file with no config.
        default_weights: What `model.weights="auto"` loads.
        default_prefix: The prefix of the tensor names if there is no checkpoint.
        input_rank: The number of axes of one example.
        infer_config: Returns the module's fields from its variables, or `None` for other variables.
    """

    module_type: type[Backbone]
    config: Mapping[str, Any] = {}
    formats: Mapping[str, conversion.CheckpointFormat] = {}
    default_weights: str = ""
    default_prefix: str = ""
    input_rank: int = 3
    infer_config: Callable[[Variables], dict[str, Any] | None] = lambda variables: None


def _make_resnet_spec(name: str) -> BackboneSpec:
    return BackboneSpec(
        resnet.ResNet,
        resnet.VARIANTS[name],
        resnet_formats.FORMATS,
        f"timm/{name}.tv_in1k",
        infer_config=resnet.infer_config,
    )


BACKBONES = {
    "resnet18": _make_resnet_spec("resnet18"),
    "resnet34": _make_resnet_spec("resnet34"),
    "resnet50": _make_resnet_spec("resnet50"),
    "vit": BackboneSpec(
        vit.ViT,
        {"antialias": True, "dropout": 0.0},
        vit_formats.FORMATS,
        "google/vit-base-patch16-224",
        default_prefix="vit.",
    ),
    "convnext": BackboneSpec(
        convnext.ConvNeXt, {}, convnext_formats.FORMATS, "timm/convnext_tiny.fb_in22k"
    ),
    "small_cnn": BackboneSpec(small_cnn.SmallCNN),
    "unet": BackboneSpec(tabular.UNet, {"num_outputs": 1, "dropout": 0.0}),
    "mlp": BackboneSpec(tabular.MLP, input_rank=1),
}


def _get_spec(name: str, architecture: Mapping[str, Any] | None = None) -> BackboneSpec:
    if name == AUTO and architecture is not None:
        specs = {key: spec for spec in BACKBONES.values() for key in spec.formats}
        return lookup_choice("checkpoint format", architecture["format"], specs)
    return lookup_choice("model", name, {**BACKBONES, AUTO: BACKBONES["resnet50"]})


def get_format(format_name: str) -> conversion.CheckpointFormat:
    return _get_spec(AUTO, {"format": format_name}).formats[format_name]


def _get_builtin_architecture(spec: BackboneSpec) -> dict[str, Any]:
    format_name = next(iter(spec.formats), "")
    return {"format": format_name, "prefix": spec.default_prefix, "config": dict(spec.config)}


def infer_architecture(variables: Variables) -> dict[str, Any] | None:
    """Returns the architecture of the first backbone that recognizes `variables`, if any."""
    for spec in BACKBONES.values():
        if config := spec.infer_config(variables):
            return {**_get_builtin_architecture(spec), "config": config}
    return None


def describe_architecture(info: BackboneInfo) -> dict[str, Any]:
    """Returns the architecture of a model, without the options of one training run."""
    excluded = {"parent", "name", "num_outputs", "dropout", "precision", "live_batch_norm"}
    names = [field.name for field in dataclasses.fields(info.module) if field.name not in excluded]
    config = {name: getattr(info.module, name) for name in names}
    return {"format": info.format_name, "prefix": info.prefix, "config": config}


def _find_prefix(checkpoint: Checkpoint, format_name: str) -> str:
    matches = (re.match(get_format(format_name).prefix, name) for name in checkpoint.tensor_names)
    return next((match[0] for match in matches if match), "")


def _read_architecture(checkpoint: Checkpoint) -> dict[str, Any] | None:
    """Returns the architecture that a checkpoint declares, or `None` if it has no config."""
    if not checkpoint.config:
        return checkpoint.read_metadata("architecture")
    for spec in BACKBONES.values():
        for format_name, checkpoint_format in spec.formats.items():
            if (config := checkpoint_format.parse_config(checkpoint)) is not None:
                return {
                    "format": format_name,
                    "prefix": _find_prefix(checkpoint, format_name),
                    "config": config | parse_normalization(checkpoint),
                }
    declared = checkpoint.config.get("model_type") or checkpoint.config["architecture"]
    raise UserError(
        f"The weights {checkpoint.source} declare the unsupported architecture {declared!r}. "
        "ResNet, ViT, DINOv2, CLIP, SigLIP and ConvNeXt are supported; see docs/backbones.md."
    )


def resolve_weights(name: str, weights: str) -> str:
    """Returns `weights`, with `"auto"` replaced by the backbone's default weights or `""`."""
    return _get_spec(name).default_weights if weights == AUTO else weights


def resolve_architecture(name: str, weights: str) -> dict[str, Any]:
    """Returns the architecture for `model.name` and `model.weights`. May download weights."""
    spec, weights = _get_spec(name), resolve_weights(name, weights)
    if weights and not spec.formats:
        raise UserError(f'The model {name} has no pretrained weights. Set model.weights to "".')
    if not weights:
        if name == AUTO:
            raise UserError("model.name='auto' requires model.weights, got ''.")
        return _get_builtin_architecture(spec)
    checkpoint = open_checkpoint(weights)
    architecture = _read_architecture(checkpoint)
    if architecture is None:
        if name == AUTO:
            raise UserError(
                f"The weights {weights} declare no architecture. Give a model directory with a "
                "config.json, a file from dj.export(..., model=model), or set model.name."
            )
        architecture = _get_builtin_architecture(spec)
        architecture["prefix"] = _find_prefix(checkpoint, architecture["format"])
        architecture["config"] |= parse_normalization(checkpoint)
    elif name != AUTO:
        if architecture["format"] not in spec.formats:
            raise UserError(
                f"The weights {weights} have the format {architecture['format']}, which "
                f"model.name={name!r} cannot load. Set model.name=auto, or use from_pretrained."
            )
        architecture["config"] |= spec.config
    return architecture


def _make_module(spec: BackboneSpec, settings: Mapping[str, Any]) -> Backbone:
    """Instantiates the module with those `settings` that are among its fields."""
    names = {field.name for field in dataclasses.fields(spec.module_type)} & settings.keys()
    values = {name: settings[name] for name in names}
    values |= {name: tuple(value) for name, value in values.items() if isinstance(value, list)}
    return spec.module_type(**values)


def load_backbone(
    name: str,
    *,
    weights: str = "",
    architecture: Mapping[str, Any] | None = None,
    num_outputs: int | None = None,
    load_weights: bool = True,
    channels: int = 3,
    seed: int = 0,
    **fields: Any,
) -> tuple[Model, Variables]:
    """Builds a backbone and loads its weights.

    Args:
        name: A key of `BACKBONES`, or `"auto"`.
        weights: A path or hub name, or `""` for random variables.
        architecture: The result of `resolve_architecture`, which is called by default.
        num_outputs: The size of a new head. `None` keeps the head of `weights`, if they have one.
        load_weights: Whether to read `weights`. If not, the variables are placeholders.
        channels: The size of the input's last axis.
        **fields: Fields of the module. A `width` or `depth` of 0 keeps the architecture's.
    """
    architecture = architecture or resolve_architecture(name, weights)
    spec = _get_spec(name, architecture)
    format_name, prefix = architecture["format"], architecture["prefix"]
    load_weights = load_weights and bool(weights)
    keep_head = load_weights and num_outputs is None
    if load_weights:
        checkpoint_format = get_format(format_name)
        tensors = open_checkpoint(weights).read_tensors()
        tensors, head_tensors = conversion.split_head(tensors, checkpoint_format.head)
        if keep_head:
            tensors |= head_tensors
            num_outputs = len(head_tensors.get(f"{checkpoint_format.head}.weight", ()))
    sizes = {key: size for key in ("width", "depth") if (size := fields.pop(key, 0))}
    settings = {"num_outputs": num_outputs, **fields, **architecture["config"], **sizes}
    module = _make_module(spec, settings)
    variables = module.init_variables(seed, channels, bool(weights))
    if load_weights:
        params = dict(variables["params"])
        new_head = {HEAD_NAME: params.pop(HEAD_NAME)} if num_outputs and not keep_head else {}
        loaded = conversion.convert_from_tensors(
            tensors, {**variables, "params": params}, checkpoint_format, prefix, weights
        )
        variables = {**loaded, "params": {**loaded["params"], **new_head}}
    model = wrap_backbone(BackboneInfo(module, format_name, prefix))
    return model, jax.tree.map(jnp.asarray, variables)


def build_model(
    name: str,
    *,
    example_shape: Sequence[int],
    num_outputs: int,
    weights: str,
    load_weights: bool = True,
    keep_head: bool = False,
    architecture: Mapping[str, Any] | None = None,
    batch_norm: str = AUTO,
    dropout: float = 0.0,
    width: int = 0,
    depth: int = 0,
    precision: str = "float32",
    seed: int = 0,
) -> tuple[Model, Variables]:
    """Builds the model that the `model` section of a config describes.

    Args:
        example_shape: The shape of one input.
        num_outputs: The size of the head.
        weights: The value of `model.weights`, which may be `"auto"`.
        load_weights: False accesses no file or network, for variables that will be replaced.
        keep_head: Whether to use the head stored in `weights`, of any size, instead of a new one.
        architecture: The result of `resolve_architecture`. `None` selects the built-in architecture
            and normalization of `name`, as in a run of format 1.
    """
    spec, weights = _get_spec(name), resolve_weights(name, weights)
    if spec.input_rank != len(example_shape):
        raise UserError(
            f"The model {name} does not take inputs of the shape {tuple(example_shape)}."
        )
    if not 0 <= dropout < 1:
        raise UserError(f"model.dropout must be in [0, 1), got {dropout}.")
    batch_norm_modes = {AUTO: not weights, "live": True, "frozen": False}
    if architecture is None and name != AUTO and spec.formats:
        architecture = _get_builtin_architecture(spec)
    keep_head = keep_head and load_weights and bool(weights)
    model, variables = load_backbone(
        name,
        weights=weights,
        architecture=architecture,
        num_outputs=None if keep_head else num_outputs,
        load_weights=load_weights,
        channels=example_shape[-1],
        live_batch_norm=lookup_choice("model.batch_norm", batch_norm, batch_norm_modes),
        dropout=dropout,
        width=width,
        depth=depth,
        precision=precision,
        seed=seed,
    )
    if model.head is None:
        raise UserError(f"model.weights={weights!r} has no classification head. Train one first.")
    return model, variables
