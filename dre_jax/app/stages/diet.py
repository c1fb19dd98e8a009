"""The stage that tunes a trained model with DiET, and explains it with masks."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from dre_jax import explainers, inference
from dre_jax.app.config import apply_overrides
from dre_jax.app.output_files import BASE_MODEL_FILE
from dre_jax.app.runs import Run, serialize_model
from dre_jax.app.stages import training_masks
from dre_jax.app.stages.stage import Stage, StageReport
from dre_jax.core import maps
from dre_jax.core.errors import UserError
from dre_jax.core.types import Model
from dre_jax.data.dataset import Dataset
from dre_jax.data.splits import Splits
from dre_jax.diet import Recipe, authors_recipe, distillation, mask_inference, scoring
from dre_jax.runtime import files

_ROUNDS_FILE = "diet/rounds.npz"


def _make_recipe(settings: Mapping[str, Any]) -> Recipe:
    names = [field.name for field in dataclasses.fields(Recipe) if field.name in settings]
    fields = {name: settings[name] for name in names}
    fields |= {name: tuple(value) for name, value in fields.items() if isinstance(value, list)}
    return Recipe(**fields)


def _get_tuned_recipe(run: Run) -> Recipe:
    return _make_recipe(run.results["diet"]["recipe"])


def _configure(config: ConfigDict, overrides: Mapping[str, Any]) -> None:
    if config.data.kind == "grid":
        raise UserError("diet does not support data.kind='grid'. The config `table` supports it.")
    if config.diet.authors:
        recipe = dataclasses.asdict(authors_recipe())
        apply_overrides(config, {f"diet.{key}": value for key, value in recipe.items()})
        apply_overrides(config, {k: v for k, v in overrides.items() if k.startswith("diet.")})
    _make_recipe(config.diet)


def _train(run: Run, splits: Splits) -> Run:
    config = run.config
    data = splits.train.sample(config.diet.examples or len(splits.train), config.seed)
    tuned = distillation.distill(
        run.model,
        run.variables,
        data,
        _make_recipe(config.diet),
        validation=splits.validation,
        seed=config.seed,
        workdir=run.directory / "diet",
        save_every=config.train.eval_every,
    )
    x = data.inputs(slice(distillation.PREVIEW_COUNT))
    training_masks.write_masks(run.directory / _ROUNDS_FILE, x, tuned.masks_by_round)
    files.write_bytes(run.directory / BASE_MODEL_FILE, serialize_model(run, run.variables))
    results = {
        "round": tuned.recipe.keep_round,
        "rounds": distillation.list_round_records(tuned.history),
        "recipe": dataclasses.asdict(tuned.recipe),
    }
    return run._replace(
        variables=tuned.variables, base=run.variables, results=run.results | {"diet": results}
    )


def _evaluate(run: Run, in_domain: Dataset, out_of_domain: Dataset | None) -> dict[str, Any]:
    assert run.base is not None
    results = {key: run.results["diet"][key] for key in ("round", "rounds", "recipe")}
    if max_examples := run.config.eval.max_examples:
        data = (out_of_domain or in_domain).sample(max_examples)
        recipe = _get_tuned_recipe(run)
        results |= scoring.score_masks(run.model, run.base, run.variables, data, recipe)
    return {"diet": results}


def _fit_masks(run: Run, x: np.ndarray | Dataset) -> np.ndarray:
    is_classification = bool(run.dataset["classes"])
    return mask_inference.fit_masks(
        run.model, run.variables, x, _get_tuned_recipe(run), classification=is_classification
    )


def _explain(
    run: Run, model: Model, x: np.ndarray, batch_size: int
) -> tuple[np.ndarray, np.ndarray]:
    return inference.predict(model, run.variables, x, batch_size=batch_size), _fit_masks(run, x)


def _map_examples(run: Run, data: Dataset, targets: np.ndarray | None) -> dict[str, np.ndarray]:
    del targets
    assert run.base is not None
    baseline_maps = scoring.compute_baseline_maps(run.model, run.base, data)
    return {"mask": _fit_masks(run, data)} | {
        f"{explainers.EXPLAINERS[name].title} before DiET": baseline
        for name, baseline in baseline_maps.items()
    }


def _list_galleries(run: Run) -> list[tuple[str, np.ndarray, dict[str, np.ndarray]]]:
    x, masks_by_round = training_masks.read_masks(run.directory / _ROUNDS_FILE)
    masks = {
        f"round {number}": np.asarray(maps.upsample(round_masks, x.shape))
        for number, round_masks in enumerate(masks_by_round, 1)
    }
    return [("DiET's training masks, round by round", x, masks)]


DIET_STAGE = Stage(
    _train,
    _evaluate,
    _explain,
    StageReport(_map_examples, _list_galleries),
    map_name="mask",
    configure=_configure,
)
