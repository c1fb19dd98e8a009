"""The DRE paper's Urban Land settings. Its table is not public, so supply one in this format:
one row per cell, with lon, lat, region, the predictors, and the urban fraction of 2010.

    dre --config=urban_land --config.data.root=urban_land.csv --config.data.test_domain=Europe
"""

from ml_collections import ConfigDict

from dre_jax.app.defaults import base_config


def get_config() -> ConfigDict:
    config = base_config("grid")
    config.data.protocol = "published"
    config.data.target = "urban_2010"
    config.data.domain_column = "region"
    config.data.batch_per_domain = 32  # 256 over eight training regions
    config.model.name = "unet"
    config.train.learning_rate = 1e-4
    config.train.eval_every = 500
    return config
