"""What a reader of `data.kind` returns, and what a run stores about it."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dre_jax.data.dataset import Dataset

if TYPE_CHECKING:
    from dre_jax.data.tabular.encoding import Encoding
    from dre_jax.data.tabular.grids import Raster

Settings = Mapping[str, Any]


class Encoder(NamedTuple):
    """Encodes a parsed table or grid, without reading its file again.

    Attributes:
        fit: Maps the training rows to the source with an encoding fitted on them.
        restore: Maps a run's stored `encoding` to the source with that encoding.
    """

    fit: "Callable[[np.ndarray], Source]"
    restore: "Callable[[Mapping[str, Any]], Source]"


class Source(NamedTuple):
    """A data set, with the column encoding of a table or grid, and the raster of a grid.

    Attributes:
        encoder: Set if `data` is not encoded yet: it can be split, but has no model inputs.
        content_digests: The digest of each row's features, where `data.digests` differs from it.
    """

    data: Dataset
    encoding: "Encoding | None" = None
    raster: "Raster | None" = None
    encoder: Encoder | None = None
    content_digests: np.ndarray | None = None

    def describe(self) -> dict[str, Any]:
        """Returns the metadata that a run stores, so that it can be used without its data."""
        return {
            "classes": list(self.data.classes),
            "domains": list(self.data.domain_names),
            "example_shape": list(self.data.example_shape),
            "count": len(self.data),
            "fingerprint": self.data.fingerprint,
            "encoding": self.encoding and dataclasses.asdict(self.encoding),
            "schema": dict(self.data.schema),
        }


StoredDataset = Mapping[str, Any] | None
"""The result of `Source.describe` that a run stored, or `None` for a new run."""

SourceReader = Callable[[Settings, StoredDataset], Source]


@dataclasses.dataclass(frozen=True)
class DataKindSpec:
    """One kind of data.

    Attributes:
        read: Maps the `data` section of a config, and the stored description, to a `Source`.
        settings: The config keys that are specific to this kind, with their defaults.
        list_settings: The keys that hold comma-separated lists. `read` receives them split.
        requires_root: Whether `data.root` must be set.
        accepts_image_directory: Whether a trained model can be evaluated on a user's image
            directory or manifest, in place of the built-in data.
        format_1_settings: The values of `settings` that reproduce how format 1 read the data.
    """

    read: SourceReader
    settings: Settings
    list_settings: tuple[str, ...] = ()
    requires_root: bool = True
    accepts_image_directory: bool = False
    format_1_settings: Settings = dataclasses.field(default_factory=dict)
