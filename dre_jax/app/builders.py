"""Builds the model, the method and the explainers that a config describes."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from dre_jax.app.config import get_hook, get_training_method, load_python_file, split_comma_list
from dre_jax.core.errors import UserError, lookup_choice
from dre_jax.core.types import Explainer, Method, Model, Variables
from dre_jax.explainers import EXPLAINERS
from dre_jax.methods.registry import METHODS, get_config_section
from dre_jax.models import registry as model_registry
from dre_jax.models.object_centric import make_object_centric

Architecture = dict[str, Any] | None
"""What `resolve_architecture` returns; `None` for a custom model, or the built-in architecture."""


def resolve_architecture(config: ConfigDict) -> Architecture:
    """Returns the description of the model that a run stores, so that it opens offline."""
    if get_hook(config, "get_model"):
        return None
    return model_registry.resolve_architecture(config.model.name, config.model.weights)


def make_model(
    config: ConfigDict,
    dataset: Mapping[str, Any],
    architecture: Architecture,
    *,
    load_weights: bool = True,
    keep_head: bool = False,
) -> tuple[Model, Variables]:
    """Builds the model for the data that `Source.describe` described.

    Args:
        load_weights: If false, `model.weights` is not read, since the variables will be replaced.
        keep_head: Whether to use the head in `model.weights` and not a new one.
    """
    num_outputs = max(len(dataset["classes"]), 1)
    if get_model := get_hook(config, "get_model"):
        return get_model(config, num_outputs)
    keys = ("weights", "batch_norm", "dropout", "width", "depth")
    model, variables = model_registry.build_model(
        config.model.name,
        example_shape=dataset["example_shape"],
        num_outputs=num_outputs,
        load_weights=load_weights,
        keep_head=keep_head,
        architecture=architecture,
        precision=config.train.precision,
        seed=config.seed,
        **{key: config.model[key] for key in keys},
    )
    if object_centric := (architecture or {}).get("object_centric"):
        return make_object_centric(model, variables, **object_centric)
    return model, variables


def make_explainer(section: ConfigDict) -> Explainer | None:
    """Returns the explainer of a section's `explainer` and `layer`, or `None` for the default."""
    if not (section.explainer or section.layer):
        return None
    factory = lookup_choice("explainer", section.explainer or "grad_cam", EXPLAINERS).factory
    if not section.layer:
        return factory()
    if "layer" not in inspect.signature(factory).parameters:
        raise UserError(f"{section.explainer} takes no layer, got layer={section.layer!r}.")
    return factory(section.layer)


def make_method(config: ConfigDict) -> Method:
    """Returns the training objective: from the registry, the config file, or a method file."""
    name = get_training_method(config)
    if name == "custom":
        return get_hook(config, "get_method")(config)
    if name.endswith(".py"):
        definitions = load_python_file(Path(name))
        if "get_method" not in definitions:
            raise UserError(f"{name} must define get_method(config).")
        return definitions["get_method"](config)
    factories = {name: spec.factory for name, spec in METHODS.items() if spec.factory}
    factory, section = lookup_choice("method", name, factories), config[get_config_section(name)]
    parameters = inspect.signature(factory).parameters
    arguments = {key: value for key, value in section.items() if key in parameters}
    if "explainer" in arguments:
        arguments["explainer"] = make_explainer(section)
    return factory(**arguments)


def make_evaluation_options(config: ConfigDict) -> dict[str, Any]:
    """Returns the keyword arguments of `evaluate`."""
    section = config.eval
    lookup_choice("eval.target", section.target, dict.fromkeys(["predicted", "true"]))
    try:
        pairs = (item.rsplit("=", 1) for item in split_comma_list(section.expert))
        expert = {name: float(value) for name, value in pairs}
    except ValueError:
        raise UserError(
            f"eval.expert must have the form rain=0.8,slope=-0.3, got {section.expert!r}."
        ) from None
    options = {key: section[key] for key in ("max_examples", "max_perturbed", "brief", "target")}
    options["positive_class"] = config.data.positive_class or None
    return {"explainer": make_explainer(section), "expert": expert, **options}
