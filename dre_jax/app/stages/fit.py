"""The stage that trains a model with a method's loss, and explains it with post-hoc maps."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import optax
from ml_collections import ConfigDict

from dre_jax import explainers, inference
from dre_jax.app import builders
from dre_jax.app.runs import Run
from dre_jax.app.stages import training_masks
from dre_jax.app.stages.outputs import predict_rows
from dre_jax.app.stages.stage import Stage, StageReport
from dre_jax.core.errors import UserError
from dre_jax.core.types import Explainer, Model
from dre_jax.data.dataset import Dataset
from dre_jax.data.splits import Splits
from dre_jax.evaluation import evaluate
from dre_jax.frozen.supervision import add_supervision
from dre_jax.training.loop import run_training
from dre_jax.training.optimizers import make_optimizer
from dre_jax.training.options import TrainOptions

# With few samples, so that the gallery costs less than the metrics.
_GALLERY_EXPLAINERS = {
    "smooth_grad": explainers.smooth_grad(8),
    "integrated_gradients": explainers.integrated_gradients(8),
}


def _make_train_options(run: Run) -> TrainOptions:
    config = run.config
    settings = {**config.data.to_dict(), **config.train.to_dict(), "seed": config.seed}
    if settings["average_from"] < 0:
        settings["average_from"] = None
    if not settings.get("augment", True):
        settings["restyle"] = 0.0
    return TrainOptions(**{f.name: settings[f.name] for f in dataclasses.fields(TrainOptions)})


def train_with_optimizer(
    run: Run, splits: Splits, optimizer: optax.GradientTransformation, **options: Any
) -> Run:
    """Runs the training loop, with `options` in place of those of the config."""
    config, method = run.config, builders.make_method(run.config)
    data, logit_offsets = add_supervision(
        method, splits.train, config.data.mask_source, config.data.mask_weights, config.seed
    )
    if method.needs_masks:
        training_masks.write_preview(run.directory, data)
    fit = run_training(
        run.model,
        run.variables,
        data,
        splits.validation,
        method,
        optimizer,
        dataclasses.replace(_make_train_options(run), **options),
        workdir=run.directory,
        extra_identity={},
        logit_offsets=logit_offsets,
    )
    step_records = [record for record in fit.history if "seconds_per_step" in record]
    step_counts = np.diff([0, *(record["step"] for record in step_records)])
    results = {
        "selected": next(r for r in fit.history if r["step"] == fit.step and "loss" not in r),
        "train_seconds": float(step_counts @ [r["seconds_per_step"] for r in step_records]),
    }
    return run._replace(variables=fit.variables, history=fit.history, results=run.results | results)


def _train(run: Run, splits: Splits) -> Run:
    section = run.config.train
    optimizer = make_optimizer(
        section.learning_rate, section.weight_decay, section.schedule, section.steps
    )
    return train_with_optimizer(run, splits, optimizer)


def _configure(config: ConfigDict, overrides: Mapping[str, Any]) -> None:
    del overrides
    if config.model.pooling not in ("auto", "backbone") and not config.train.freeze_backbone:
        raise UserError(f"model.pooling={config.model.pooling!r} requires train.freeze_backbone.")


def _evaluate(run: Run, in_domain: Dataset, out_of_domain: Dataset | None) -> dict[str, Any]:
    options = builders.make_evaluation_options(run.config)
    options["predict_fn"] = functools.partial(predict_rows, run)
    default = explainers.get_default_name((1, *in_domain.example_shape), bool(in_domain.classes))
    results = evaluate(run.model, run.variables, in_domain, out_of_domain, **options)
    notes = results["in_domain"].pop("notes")
    if out_of_domain is not None:
        notes += results["out_of_domain"].pop("notes")
    return {
        "explainer": run.config.eval.explainer or default,
        "explained_class": options["target"],
        **results,
        "notes": notes,
    }


def _explain(
    run: Run, model: Model, x: np.ndarray, batch_size: int
) -> tuple[np.ndarray, np.ndarray]:
    return inference.predict_and_explain(
        model,
        run.variables,
        x,
        builders.make_explainer(run.config.eval),
        classification=bool(run.dataset["classes"]),
        raw=bool(run.dataset["encoding"]),
        batch_size=batch_size,
    )


def map_examples(
    run: Run,
    data: Dataset,
    targets: np.ndarray | None,
    other_explainers: Mapping[str, Explainer] = _GALLERY_EXPLAINERS,
) -> dict[str, np.ndarray]:
    """Returns the maps of the run's explainer, then those of `other_explainers`, by title."""
    main = {run.results["explainer"]: builders.make_explainer(run.config.eval)}
    return {
        explainers.EXPLAINERS[name].title: inference.explain(
            run.model, run.variables, data, explainer, target=targets
        )
        for name, explainer in {**main, **other_explainers, **main}.items()
    }


FIT_STAGE = Stage(
    _train,
    _evaluate,
    _explain,
    StageReport(map_examples, training_masks.list_galleries),
    configure=_configure,
    is_extensible=lambda config: config.train.schedule == "constant",
)
