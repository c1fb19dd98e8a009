"""The stage that trains only the head of a pretrained backbone."""

import functools
import time

from dre_jax import methods
from dre_jax.app import builders
from dre_jax.app.runs import Run
from dre_jax.app.stages import fit, training_masks
from dre_jax.data.splits import Splits
from dre_jax.frozen.fit import CACHED_METHODS, fit_head
from dre_jax.runtime import files
from dre_jax.runtime.metric_logger import LOG_FILE
from dre_jax.training import linear_probe


def _train(run: Run, splits: Splits) -> Run:
    config, method, start_time = run.config, builders.make_method(run.config), time.perf_counter()
    is_cached = method.spec is not None and method.spec.name in CACHED_METHODS
    head_fit = fit_head(
        run.model,
        run.variables,
        splits.train,
        method if is_cached else methods.erm(),
        validation=splits.validation,
        selection_metric=config.train.selection_metric,
        pooling=config.model.pooling if is_cached else "backbone",
        seed=config.seed,
        **{k: config.data[k] for k in ("balance", "positive_class", "mask_source", "mask_weights")},
    )
    run = run._replace(model=head_fit.model, variables=head_fit.variables)
    if not is_cached:  # The method transforms pixels or reads maps, so it runs the backbone.
        rate = config.train.learning_rate
        optimizer = linear_probe.make_head_optimizer(run.model, run.variables, rate)
        return fit.train_with_optimizer(run, splits, optimizer, head_steps=0)
    if head_fit.masks:
        training_masks.write_preview(run.directory, head_fit.masks.attach_masks())
    if (pooling := head_fit.selected["pooling"]) != "backbone":
        has_mask_head = "mask_head" in run.variables["params"]
        object_centric = {"pooling": pooling, "has_mask_head": has_mask_head}
        run = run._replace(
            architecture={**(run.architecture or {}), "object_centric": object_centric}
        )
    files.write_bytes(run.directory / LOG_FILE, b"")
    results = {"selected": head_fit.selected, "train_seconds": time.perf_counter() - start_time}
    return run._replace(results=run.results | results)


# The sampling explainers of the gallery would take longer than training does.
FROZEN_STAGE = fit.FIT_STAGE._replace(
    train=_train,
    report=fit.FIT_STAGE.report._replace(
        map_examples=functools.partial(fit.map_examples, other_explainers={})
    ),
    is_extensible=lambda config: False,
)
