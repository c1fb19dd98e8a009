"""Rows of your own table, with an MLP.

dre --config=table --config.data.root=patients.csv --config.data.target=disease \
    --config.data.domain_column=hospital
"""

from ml_collections import ConfigDict

from dre_jax.app.defaults import base_config


def get_config() -> ConfigDict:
    config = base_config("table")
    config.model.name = "mlp"
    config.data.batch_per_domain = 32
    config.train.steps = 2000
    config.train.learning_rate = 1e-3
    config.train.eval_every = 100
    config.eval.max_examples = 2048
    config.eval.max_perturbed = 256
    return config
