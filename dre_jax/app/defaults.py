"""Every config key and its default. `docs/configuration.md` documents them."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

from ml_collections import ConfigDict

from dre_jax.core.errors import lookup_choice
from dre_jax.data.registry import DATA_KINDS
from dre_jax.diet import Recipe
from dre_jax.frozen.masks import DEFAULT_MASK_WEIGHTS
from dre_jax.methods.registry import METHODS, WARM_AND_AVERAGED, get_config_section

__all__ = ["FROZEN_DINOV2", "SMALL_IMAGES", "WARM_AND_AVERAGED", "base_config"]

SMALL_IMAGES = {
    "model.name": "resnet18",
    "data.image_size": 112,
    "data.batch_per_domain": 8,
    "train.steps": 200,
    "train.eval_every": 50,
    "eval.max_examples": 128,
    "eval.max_perturbed": 16,
}
"""The variant `small` of the image configs: a few minutes on two CPU cores."""

FROZEN_DINOV2 = {
    "method": "dre_masked",
    "model.name": "auto",
    "model.weights": "facebook/dinov2-small",
    "data.balance": "class",
    "data.batch_per_domain": 8,
    "train.freeze_backbone": True,
    "train.steps": 200,
    "train.learning_rate": 1e-4,
    "train.eval_every": 50,
    "eval.max_examples": 16,
    "eval.max_perturbed": 0,
    "sweep.methods": "erm,dre_masked",
}
"""The variant `frozen` of the image configs. The steps apply to methods that run the backbone."""


def _make_method_section(factory: Callable[..., object]) -> dict[str, Any]:
    parameters = inspect.signature(factory).parameters
    section = {name: p.default for name, p in parameters.items() if p.kind is p.KEYWORD_ONLY}
    return {"explainer": "", "layer": "", **section} if "explainer" in parameters else section


def base_config(kind: str = "images") -> ConfigDict:
    """Returns the DRE paper's settings, with the `data.*` keys of the data kind `kind`."""
    method_sections = {
        get_config_section(name): _make_method_section(spec.factory)
        for name, spec in METHODS.items()
        if spec.factory
    }
    return ConfigDict(
        {
            "seed": 0,
            "method": "dre",
            "data": {
                "kind": kind,
                "root": "",
                "test_domain": "",
                "in_domain_test": "",
                "batch_per_domain": 16,
                "match_labels": False,
                "balance": "domain",
                "domains_per_batch": 32,
                "mask_source": "auto",
                "mask_weights": DEFAULT_MASK_WEIGHTS,
                "protocol": "stratified",
                "positive_class": "",
                **lookup_choice("data.kind", kind, DATA_KINDS).settings,
            },
            "model": {
                "name": "resnet50",
                "weights": "auto",
                "pooling": "auto",
                "batch_norm": "auto",
                "dropout": 0.0,
                "width": 0,
                "depth": 0,
            },
            "train": {
                "steps": 5000,
                "learning_rate": 5e-5,
                "schedule": "constant",
                "weight_decay": 0.0,
                "eval_every": 200,
                "freeze_backbone": False,
                "selection_metric": "",
                "head_steps": 0,
                "head_learning_rate": 3e-3,
                "average_from": -1,
                "average_power": 0.0,
                "restyle": 0.0,
                "micro_batches": 1,
                "precision": "float32",
                "parallel": "mesh",
            },
            "eval": {
                "explainer": "",
                "layer": "",
                "target": "predicted",
                "max_examples": 512,
                "max_perturbed": 32,
                "brief": False,
                "expert": "",
            },
            "sweep": {"methods": "erm,dre", "test_domains": "", "seeds": "0,1,2", "trials": 1},
            **method_sections,
            "dfr": {"base_method": "erm", "base_run": ""},
            "diet": {
                "base_method": "erm",
                "base_run": "",
                "examples": 0,
                "authors": False,
                **dataclasses.asdict(Recipe()),
            },
        }
    )
