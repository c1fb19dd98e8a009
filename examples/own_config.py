"""A config that defines custom data, model and method. Each of the three hooks is optional.

dre --config=examples/own_config.py
"""

import runpy
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

import dre_jax as dj
from dre_jax.app.defaults import base_config


class ConvNet(nn.Module):
    num_outputs: int

    @nn.compact
    def __call__(self, x):
        features = nn.Conv(32, (7, 7), 2, name="features")(x - 0.5)
        return nn.Dense(self.num_outputs, name="head")(nn.relu(features).mean((1, 2)))


def get_config() -> ConfigDict:
    config = base_config("custom")
    config.method = "custom"
    config.train.steps = 200
    config.train.learning_rate = 3e-3
    return config


def get_data(config: ConfigDict) -> dj.Dataset:
    return dj.data.scenes(per_site=200)


def get_model(config: ConfigDict, num_outputs: int):
    module = ConvNet(num_outputs)
    variables = module.init(jax.random.key(config.seed), jnp.zeros((1, 32, 32, 3)))
    return dj.from_linen(module, "features", repeatable=True, head="head"), variables


get_method = runpy.run_path(str(Path(__file__).with_name("own_method.py")))["get_method"]
