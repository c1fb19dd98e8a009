"""DiET on CelebA's hair colors, where glasses are correlated with black hair in training.

    dre --config=celeba --config.data.root=celeba

The directory holds the aligned images and list_attr_celeba.txt. The test set that keeps the
correlation is scored as in domain, and the one that reverses it as out of domain.
"""

from ml_collections import ConfigDict

from dre_jax.app.defaults import base_config


def get_config() -> ConfigDict:
    config = base_config("celeba")
    config.data.protocol = "published"
    config.method = "diet"
    config.model.name = "resnet34"
    config.model.batch_norm = "live"
    config.data.batch_per_domain = 128
    config.diet.upsample = 8
    config.data.test_domain = "test_reversed"
    config.data.in_domain_test = "test_kept"
    config.train.learning_rate = 1e-4
    config.train.steps = 375  # Ten epochs of 4,800
    config.train.eval_every = 75
    return config
