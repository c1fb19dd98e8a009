"""The stage that retrains the head on group-balanced validation data."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from dre_jax.app.runs import Run
from dre_jax.app.stages.frozen import FROZEN_STAGE
from dre_jax.app.stages.outputs import make_encoder
from dre_jax.core.errors import UserError
from dre_jax.data.splits import Splits
from dre_jax.frozen.baselines import fit_dfr_head


def _configure(config: ConfigDict, overrides: Mapping[str, Any]) -> None:
    del overrides
    if config.model.name == "unet":
        raise UserError("dfr does not support model.name='unet', which has no pooled features.")


def _train(run: Run, splits: Splits) -> Run:
    if not splits.validation.classes:
        raise UserError("dfr requires class labels, got regression targets.")
    best = fit_dfr_head(make_encoder(run), splits.validation, run.config.seed)
    results: dict[str, Any] = {"selected": best.record}
    if splits.in_domain is splits.validation:
        note = "dfr trains on the validation split, so the in-domain scores are training scores."
        results["notes"] = [*run.results["notes"], note]
    _, variables = best.encoder.attach_head(best.head)
    return run._replace(variables=variables, results=run.results | results)


DFR_STAGE = FROZEN_STAGE._replace(
    train=_train,
    evaluate=lambda run, in_domain, out_of_domain: {},
    report=FROZEN_STAGE.report._replace(list_galleries=lambda run: ()),
    configure=_configure,
)
