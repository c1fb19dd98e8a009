"""Waterbirds (Sagawa et al., 2020), from a manifest with its official splits in the column `split`
and the background in the column `domain`.

dre --config=waterbirds --config.data.root=waterbirds          # dre_masked on frozen DINOv2-S
dre --config=waterbirds:base --config.data.root=waterbirds     # on frozen DINOv2-B
dre --config=waterbirds:small --config.data.root=waterbirds    # fine-tunes ResNet-18 at 112 px
dre --config=waterbirds:large --config.data.root=waterbirds    # fine-tunes ResNet-50 at 224 px

Training and selection use neither the backgrounds nor any boxes, except in the methods that are
defined by them.
"""

from ml_collections import ConfigDict

from dre_jax.app.config import apply_overrides
from dre_jax.app.defaults import FROZEN_DINOV2, WARM_AND_AVERAGED, base_config

_FINE_TUNED = {
    **WARM_AND_AVERAGED,
    "model.weights": "auto",
    "data.batch_per_domain": 16,
    "train.freeze_backbone": False,
    "train.learning_rate": 5e-5,
}
_WITH_GROUP_LABELS = {"data.balance": "group", "train.selection_metric": "worst_group_accuracy"}

VARIANTS = {
    "base": {"model.weights": "facebook/dinov2-base"},
    "small": {**_FINE_TUNED, "model.name": "resnet18", "data.image_size": 112, "train.steps": 250},
    "large": {**_FINE_TUNED, "model.name": "resnet50", "train.steps": 1000},
    "group_dro": {**_WITH_GROUP_LABELS, "group_dro.groups": "group"},
    "guided": {"data.mask_source": "auto"},
}


def get_config() -> ConfigDict:
    config = base_config("images")
    apply_overrides(config, FROZEN_DINOV2)
    config.data.mask_source = "attention"
    config.train.selection_metric = "balanced_accuracy"
    return config
