"""The decisions that map the files of one data set to pixels. A run stores and reuses them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dre_jax.core.errors import UserError
from dre_jax.data.images.intensity import ValueRange

StoredSchema = Mapping[str, Any] | None
"""The value of `Dataset.schema`, or `None` to derive the schema from the data."""


class ImageSchema(NamedTuple):
    """The typed form of an image data set's `Dataset.schema`.

    Attributes:
        intensity_range: The values that become black and white in files that are not 8-bit.
        bands: The TIFF bands to read, counted from 1. If empty, the first three.
        dicom_windows: Whether a DICOM file's own display range precedes `intensity_range`.
        format: 1 lists, scales, groups and crops images as run directories of format 1 did.
    """

    intensity_range: ValueRange | None = None
    bands: tuple[int, ...] = ()
    dicom_windows: bool = True
    format: int = 2


def get_stored_schema(description: Mapping[str, Any] | None) -> StoredSchema:
    """Returns the schema in a run's description of its data. Format 1 stored none."""
    return None if description is None else description.get("schema", {"format": 1})


def parse_schema(
    stored: StoredSchema,
    intensity_range: Sequence[float | str] = (),
    bands: Sequence[int | str] = (),
) -> ImageSchema:
    """Returns the `stored` schema, in which the other arguments, if not empty, replace theirs."""
    schema = ImageSchema(**(stored or {}))
    if len(intensity_range):
        try:
            low, high = map(float, intensity_range)
        except ValueError:
            low = high = 0
        if not 0 < high - low < float("inf"):
            raise UserError(
                f"data.intensity_range must be two increasing numbers, got {intensity_range}."
            )
        schema = schema._replace(intensity_range=(low, high), dicom_windows=False)
    if len(bands) not in (0, 1, 3) or not all(str(b).isdecimal() and int(b) for b in bands):
        raise UserError(f"data.bands must be one or three band numbers from 1, got {bands}.")
    limits = schema.intensity_range
    return schema._replace(
        intensity_range=limits and (float(limits[0]), float(limits[1])),
        bands=tuple(map(int, bands or schema.bands)),
    )
