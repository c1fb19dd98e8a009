"""Terra Incognita with the DRE paper's settings. It downloads 6.5 GB unless data.root is given.

    dre --config=terra --config.data.test_domain=location_46

Validation is split by burst of frames; data.split_by=image is the published protocol.
"""

from ml_collections import ConfigDict

from dre_jax.app.defaults import FROZEN_DINOV2, base_config

VARIANTS = {"frozen": FROZEN_DINOV2}


def get_config() -> ConfigDict:
    config = base_config("terra")
    config.data.protocol = "published"
    config.data.test_domain = "location_100"
    config.sweep.methods = "erm,group_dro,irm,mixup,cgc,dre"
    return config
