"""Reads and splits the data that a config describes."""

import dataclasses

import numpy as np
from ml_collections import ConfigDict

from dre_jax.app.config import get_hook, split_comma_list
from dre_jax.core.errors import UserError, format_choices, lookup_choice
from dre_jax.data import names
from dre_jax.data.dataset import Dataset
from dre_jax.data.registry import DATA_KINDS
from dre_jax.data.source import Settings, Source, StoredDataset
from dre_jax.data.splits import Splits, resolve_test_domain, split


def get_reader_settings(config: ConfigDict) -> Settings:
    """Returns the `data` section, with its comma-separated lists split."""
    settings, list_keys = config.data.to_dict(), DATA_KINDS[config.data.kind].list_settings
    return settings | {key: split_comma_list(settings[key]) for key in list_keys}


def parse_source(config: ConfigDict, stored: StoredDataset = None) -> Source:
    """Reads the data, with the schema of a `stored` run, but does not encode a table or grid."""
    if get_data := get_hook(config, "get_data"):
        return Source(get_data(config))
    kind = config.data.kind
    spec = lookup_choice("data.kind", kind, DATA_KINDS)
    if spec.requires_root and not config.data.root:
        raise UserError(
            f"data.root is required for data.kind={kind!r}. Set --config.data.root=PATH."
        )
    return spec.read(get_reader_settings(config), stored)


def get_test_domain(config: ConfigDict, data: Dataset) -> str | None:
    """Returns the name of the domain that `data.test_domain` selects, if any."""
    return resolve_test_domain(data, config.data.test_domain, config.data.protocol)


def make_splits(config: ConfigDict, data: Dataset) -> Splits:
    """Splits `data` with the config's test domains and seed."""
    return split(
        data,
        config.data.test_domain,
        config.seed,
        in_domain_test=config.data.in_domain_test,
        protocol=config.data.protocol,
    )


def split_source(
    config: ConfigDict, source: Source, stored: StoredDataset = None
) -> tuple[Source, Splits]:
    """Splits `source`, and encodes it as the `stored` run did, or by its training rows."""
    if source.encoder and stored:
        source = source.encoder.restore(stored["encoding"])
    splits = make_splits(config, source.data)
    if not source.encoder:
        return source, splits
    encoded = source.encoder.fit(splits.train.rows)
    notes = encoded.data.notes + splits.train.notes[len(source.data.notes) :]

    def select_encoded(part: Dataset) -> Dataset:
        indices = np.searchsorted(encoded.data.rows, part.rows)
        return dataclasses.replace(encoded.data[indices], splits=None, notes=notes)

    # Under the published protocol, two splits are the same object.
    parts = {part: select_encoded(part) for part in splits if part is not None}
    return encoded, Splits(*(part and parts[part] for part in splits))  # type: ignore[arg-type]


def read_source(config: ConfigDict, stored: StoredDataset = None) -> Source:
    """Reads the data, encoded as the `stored` run did, or as a new run of `config` would."""
    source = parse_source(config, stored)
    if source.encoder and stored:
        return source.encoder.restore(stored["encoding"])
    return split_source(config, source)[0] if source.encoder else source


def remap_classes(data: Dataset, classes: list[str]) -> Dataset:
    """Converts the labels of `data` to indices into a trained model's `classes`."""
    class_indices = {names.canonicalize(name): index for index, name in enumerate(classes)}
    if unknown := [name for name in data.classes if names.canonicalize(name) not in class_indices]:
        raise UserError(
            f"The model has no class {format_choices(unknown)}. "
            f"Its classes: {format_choices(classes)}."
        )
    if not classes:
        return data
    mapping = np.array([class_indices[names.canonicalize(name)] for name in data.classes], np.int32)
    return dataclasses.replace(data, labels=mapping[data.labels], classes=tuple(classes))
