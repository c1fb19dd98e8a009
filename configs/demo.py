"""Generated scenes from four sites, with spurious backgrounds. Needs no data and no network.

dre --config=demo         # erm, dre and dre_masked, and one report that compares them
dre --config=demo:diet    # one method alone
"""

from ml_collections import ConfigDict

from dre_jax.app.defaults import base_config

COMPARE = ("erm", "dre", "dre_masked")

# Head warm-up needs a pretrained backbone, and early iterates are far from the final weights.
_FROM_SCRATCH = {"train.head_steps": 0, "train.average_power": 7.0}

VARIANTS = {
    "erm_plus": _FROM_SCRATCH,
    "dre_plus": {**_FROM_SCRATCH, "dre.sparsity": 4.0},
    # DiET's masks show a model's features, so they match the shapes only without a shortcut.
    "diet": {"data.shortcut": 0.0},
}


def get_config() -> ConfigDict:
    config = base_config("scenes")
    config.data.test_domain = "new_site"
    config.model.name = "small_cnn"
    config.train.steps = 1000
    config.train.learning_rate = 1e-2
    config.train.eval_every = 200
    config.eval.max_perturbed = 64
    config.dre.update(consistency=10.0, sparsity=2.0, mixed_task=1.0, warmup_steps=400)
    # A background model needs pretrained weights, and the demo must run offline.
    config.dre_masked.background_offset = False
    config.diet.update(examples=512, rounds=2, upsample=2, model_learning_rate=3e-4)
    config.diet.update(mask_learning_rate=0.025, mask_steps=80, test_steps=80, test_deviation=0.1)
    return config
