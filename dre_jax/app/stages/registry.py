"""The stages that a config selects."""

from ml_collections import ConfigDict

from dre_jax.app.stages.base_run import BASE_RUN_STAGE
from dre_jax.app.stages.dfr import DFR_STAGE
from dre_jax.app.stages.diet import DIET_STAGE
from dre_jax.app.stages.fit import FIT_STAGE
from dre_jax.app.stages.frozen import FROZEN_STAGE
from dre_jax.app.stages.stage import Stage

_POST_TRAINING_STAGES = {"diet": DIET_STAGE, "dfr": DFR_STAGE}


def list_stages(config: ConfigDict) -> tuple[Stage, ...]:
    """Returns the stage that supplies a trained model, then the method's own stage, if any."""
    first_stage = FROZEN_STAGE if config.train.freeze_backbone else FIT_STAGE
    if config.method not in _POST_TRAINING_STAGES:
        return (first_stage,)
    if config[config.method].base_run:
        first_stage = BASE_RUN_STAGE
    return first_stage, _POST_TRAINING_STAGES[config.method]
