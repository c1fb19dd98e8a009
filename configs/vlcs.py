"""VLCS with the DRE paper's settings. Downloaded unless data.root is a directory or archive.

dre --config=vlcs --config.data.test_domain=SUN09
"""

from ml_collections import ConfigDict

from dre_jax.app.defaults import FROZEN_DINOV2, base_config

VARIANTS = {"frozen": FROZEN_DINOV2}


def get_config() -> ConfigDict:
    config = base_config("vlcs")
    config.data.protocol = "published"
    config.data.test_domain = "VOC2007"
    config.sweep.methods = "erm,group_dro,irm,mixup,cgc,dre"
    return config
