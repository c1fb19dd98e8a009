"""PACS with the DRE paper's settings. Downloaded unless data.root is a directory or archive.

dre --config=pacs --config.data.test_domain=cartoon
dre sweep --config=pacs:small    # a size for two CPU cores
"""

from ml_collections import ConfigDict

from dre_jax.app.defaults import FROZEN_DINOV2, SMALL_IMAGES, base_config

VARIANTS = {"small": SMALL_IMAGES, "frozen": FROZEN_DINOV2}


def get_config() -> ConfigDict:
    config = base_config("pacs")
    config.data.protocol = "published"
    config.data.test_domain = "sketch"
    return config
