"""DiET on Kermany's chest X-rays, with a patch of noise inserted into one class.

dre --config=chest_xray --config.data.root=chest_xray
dre --config=chest_xray:small --config.data.root=chest_xray    # for two CPU cores
"""

from ml_collections import ConfigDict

from dre_jax.app.defaults import base_config

VARIANTS = {
    "small": {
        "data.image_size": 112,
        "data.batch_per_domain": 16,
        "data.pixel_dropout": 0.0,
        "model.name": "small_cnn",
        "model.width": 8,
        "model.depth": 3,
        "train.steps": 1500,
        "train.learning_rate": 3e-3,
        "train.eval_every": 250,
        "diet.examples": 192,
        "diet.rounds": 2,
        "diet.upsample": 4,
        "diet.batch_size": 16,
        "diet.model_learning_rate": 1e-3,
        "diet.sparsity": 2.0,
        "diet.test_steps": 40,
        "eval.max_perturbed": 0,
    }
}


def get_config() -> ConfigDict:
    config = base_config("chest_xray")
    config.data.protocol = "published"
    config.method = "diet"
    config.model.name = "resnet34"
    config.model.batch_norm = "live"
    config.data.batch_per_domain = 128
    config.diet.upsample = 8
    config.data.test_domain = "test"
    config.train.learning_rate = 1e-5
    config.train.steps = 330  # Ten epochs of 4,200
    config.train.eval_every = 30
    return config
