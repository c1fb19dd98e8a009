"""Regression on your own grid of cells, with a U-Net on patches of 16 x 16.

dre --config=grid --config.data.root=cells.csv --config.data.target=cropland \
    --config.data.domain_column=continent
"""

from ml_collections import ConfigDict

from dre_jax.app.defaults import base_config


def get_config() -> ConfigDict:
    config = base_config("grid")
    config.model.name = "unet"
    config.model.width = 16
    config.data.batch_per_domain = 8
    config.train.steps = 1000
    config.train.learning_rate = 1e-3
    config.train.eval_every = 250
    return config
