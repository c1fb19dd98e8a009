"""Your own images: a tree of <domain>/<class>/<file>, or a manifest.

dre --config=images:frozen --config.data.root=photos   # dre_masked on frozen DINOv2, for a CPU
dre --config=images --config.data.root=photos          # fine-tunes ResNet-50, for an accelerator
dre --config=images:small --config.data.root=photos    # fine-tunes ResNet-18, for a CPU
"""

from ml_collections import ConfigDict

from dre_jax.app.defaults import FROZEN_DINOV2, SMALL_IMAGES, WARM_AND_AVERAGED, base_config

VARIANTS = {
    "frozen": FROZEN_DINOV2,
    "small": SMALL_IMAGES,
    # With many or rare classes, independent sampling yields few same-label pairs.
    "dre": {"data.match_labels": True},
    "group_dro": {"group_dro.groups": "group"},
}


def get_config() -> ConfigDict:
    config = base_config("images")
    # Head warm-up and weight averaging make every method less sensitive to the learning rate.
    config.update_from_flattened_dict(WARM_AND_AVERAGED)
    config.train.steps = 2000
    config.train.eval_every = 100
    config.diet.upsample = 8
    return config
