"""Shares the data of a config between the runs of one process."""

from typing import Any, NamedTuple

from ml_collections import ConfigDict

from dre_jax.app import sources
from dre_jax.data.source import Source, StoredDataset

# These keys affect the splits and the batches, but not what a reader returns.
_NON_READER_KEYS = ("match_labels", "test_domain", "in_domain_test", "protocol", "batch_per_domain")


class _Entry(NamedTuple):
    settings: dict[str, Any]
    is_fresh: bool  # Whether it was read without a stored description.
    schema: Any
    source: Source


class SourceCache:
    """Reads data as `sources.parse_source` does, and keeps the last source for the next run."""

    def __init__(self) -> None:
        self._entry: _Entry | None = None

    def read_source(self, config: ConfigDict, stored: StoredDataset = None) -> Source:
        if config.hooks:  # The user's `get_data` may depend on any setting.
            return sources.parse_source(config, stored)
        settings = {k: v for k, v in config.data.to_dict().items() if k not in _NON_READER_KEYS}
        if not (
            self._entry
            and self._entry.settings == settings
            and (self._entry.schema == stored.get("schema") if stored else self._entry.is_fresh)
        ):
            self._entry = None  # Frees the previous source before the next one is read.
            source = sources.parse_source(config, stored)
            schema = stored.get("schema") if stored else source.data.schema
            self._entry = _Entry(settings, not stored, schema, source)
        return self._entry.source
