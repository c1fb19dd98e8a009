"""The values of `data.kind`: the settings and the reader of each.

Readers import pandas and tensorflow-datasets when they are called, because both load slowly.
"""

import functools
from collections.abc import Callable

from dre_jax.core.errors import UserError
from dre_jax.data.benchmarks import celeba, chest_xray, domainbed, hard_mnist
from dre_jax.data.benchmarks.scenes import scenes
from dre_jax.data.benchmarks.tensorflow_datasets import read_tfds
from dre_jax.data.dataset import Dataset
from dre_jax.data.images.image_dataset import read_images
from dre_jax.data.images.schema import get_stored_schema
from dre_jax.data.source import DataKindSpec, Settings, Source, SourceReader, StoredDataset
from dre_jax.data.tabular.kinds import GRID_KIND, TABLE_KIND


def _make_image_reader(read_fn: Callable[..., Dataset], *keywords: str) -> SourceReader:
    """Adapts `read_fn(root, size=, schema=)`, which also takes the settings in `keywords`."""

    def read_source(settings: Settings, stored: StoredDataset) -> Source:
        options = {key: settings[key] for key in keywords}
        options["schema"] = get_stored_schema(stored)
        return Source(read_fn(settings["root"], size=settings["image_size"], **options))

    return read_source


def _read_scenes(settings: Settings, stored: StoredDataset) -> Source:
    del stored
    per_site, size = settings["per_site"], settings["image_size"]
    return Source(scenes(per_site, size, shortcut=settings["shortcut"], seed=settings["world"]))


def _read_hard_mnist(settings: Settings, stored: StoredDataset) -> Source:
    del stored
    return Source(hard_mnist.read_hard_mnist(settings["root"], settings["image_size"]))


def _reject_custom(settings: Settings, stored: StoredDataset) -> Source:
    del settings, stored
    raise UserError("data.kind='custom' requires a config file that defines get_data(config).")


_AUGMENTATION_SETTINGS = {"augment": True, "flip": True}
_IMAGE_SETTINGS = {"image_size": 224, **_AUGMENTATION_SETTINGS}
_FILE_SETTINGS = {
    "domain_column": "",
    "group_column": "",
    "split_column": "",
    "subgroups": "",
    "bands": "",
    "intensity_range": "",
    "mask_orientation": "auto",
}
_TFDS_SETTINGS = {
    "datasets": "",
    "splits": "",
    "image_key": "image",
    "label_key": "label",
    "domain_key": "",
}


def _make_domainbed_spec(benchmark: domainbed.Benchmark) -> DataKindSpec:
    read_fn = functools.partial(domainbed.read_benchmark, benchmark)
    return DataKindSpec(
        _make_image_reader(read_fn, "url", *_AUGMENTATION_SETTINGS),
        {**_IMAGE_SETTINGS, "url": ""},
        requires_root=False,
        accepts_image_directory=True,
    )


DATA_KINDS: dict[str, DataKindSpec] = {
    "images": DataKindSpec(
        _make_image_reader(read_images, *_FILE_SETTINGS, *_AUGMENTATION_SETTINGS),
        {**_IMAGE_SETTINGS, **_FILE_SETTINGS},
        list_settings=("subgroups", "bands", "intensity_range"),
    ),
    "scenes": DataKindSpec(
        _read_scenes,
        {"image_size": 32, "per_site": 1500, "shortcut": 0.995, "world": 0},
        requires_root=False,
        accepts_image_directory=True,
    ),
    "terra": DataKindSpec(
        _make_image_reader(domainbed.read_terra, "url", "split_by", *_AUGMENTATION_SETTINGS),
        {**_IMAGE_SETTINGS, "url": "", "split_by": "burst"},
        requires_root=False,
        accepts_image_directory=True,
    ),
    "vlcs": _make_domainbed_spec(domainbed.VLCS),
    "pacs": _make_domainbed_spec(domainbed.PACS),
    "tfds": DataKindSpec(
        _make_image_reader(read_tfds, *_TFDS_SETTINGS, *_AUGMENTATION_SETTINGS),
        {**_IMAGE_SETTINGS, **_TFDS_SETTINGS},
        list_settings=("datasets", "splits"),
    ),
    "hard_mnist": DataKindSpec(_read_hard_mnist, {"image_size": 224}),
    "chest_xray": DataKindSpec(
        _make_image_reader(chest_xray.read_chest_xray, "marked_class", "noise", "pixel_dropout"),
        {"image_size": 224, "marked_class": "NORMAL", "noise": 0.05, "pixel_dropout": 0.5},
    ),
    "celeba": DataKindSpec(
        _make_image_reader(celeba.read_celeba, "train_count", "test_count"),
        {"image_size": 224, "train_count": 2000, "test_count": 500},
    ),
    "table": TABLE_KIND,
    "grid": GRID_KIND,
    "custom": DataKindSpec(_reject_custom, {}, requires_root=False),
}
