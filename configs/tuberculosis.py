"""Tuberculosis in the chest X-rays of Montgomery and Shenzhen (Jaeger et al., 2014), from a
manifest with the hospital in the column `domain` and the lung mask in the column `mask`.

dre --config=tuberculosis --config.data.root=tuberculosis --config.data.test_domain=montgomery
dre sweep --config=tuberculosis --config.data.root=tuberculosis    # both directions

Only the masks of training rows are used; the model predicts those of all other images.
"""

from ml_collections import ConfigDict

from dre_jax.app.config import apply_overrides
from dre_jax.app.defaults import FROZEN_DINOV2, base_config


def get_config() -> ConfigDict:
    config = base_config("images")
    apply_overrides(config, FROZEN_DINOV2)
    config.train.selection_metric = "auroc"
    return config
