"""Image datasets that tensorflow-datasets has prepared as array_record.

dre --config=tfds --config.data.datasets=domainnet/real,domainnet/sketch,domainnet/clipart
"""

from ml_collections import ConfigDict

from dre_jax.app.defaults import base_config


def get_config() -> ConfigDict:
    config = base_config("tfds")
    config.data.root = "~/tensorflow_datasets"
    return config
