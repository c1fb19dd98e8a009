"""DiET on Hard MNIST, built from colorized MNIST (a directory or archive) or from plain MNIST.

dre --config=hard_mnist --config.data.root=colorized-MNIST
dre --config=hard_mnist:small --config.data.root=colorized-MNIST    # for two CPU cores
"""

from ml_collections import ConfigDict

from dre_jax.app.defaults import base_config

VARIANTS = {
    "small": {
        "data.image_size": 56,
        "data.batch_per_domain": 32,
        "model.name": "small_cnn",
        "model.width": 12,
        "model.depth": 6,
        "train.steps": 4000,
        "train.learning_rate": 1.5e-3,
        "train.eval_every": 500,
        "train.average_from": 3000,
        "diet.examples": 1024,
        "diet.upsample": 2,
        "diet.rounds": 3,
        "diet.sparsity": 2.0,
        "diet.model_learning_rate": 2e-4,
        "diet.test_steps": 40,
    }
}


def get_config() -> ConfigDict:
    config = base_config("hard_mnist")
    config.data.protocol = "published"
    config.method = "diet"
    config.model.name = "resnet34"
    config.model.batch_norm = "live"
    config.data.batch_per_domain = 128
    config.diet.upsample = 8
    config.data.test_domain = "test"
    config.train.learning_rate = 1e-4
    config.train.steps = 3750  # Ten epochs of 48,000
    return config
