"""Chest X-rays with a low-amplitude noise patch added to every image of one class."""

import dataclasses
import re
from pathlib import Path

import numpy as np

from dre_jax.augmentation.dropout import drop_pixels
from dre_jax.data import names
from dre_jax.data.benchmarks import archives
from dre_jax.data.dataset import Augmentation, Dataset, TrainingReader
from dre_jax.data.images import directory_tree, image_dataset
from dre_jax.data.images.entries import add_problems
from dre_jax.data.images.schema import StoredSchema, parse_schema

_PATCHES_PER_ROW = 14
_PATIENT_ID_PATTERN = re.compile(r"person\d+|(NORMAL2-)?IM-\d+|[A-Z]+-\d+")


def read_chest_xray(
    root: str | Path,
    size: int = 224,
    *,
    marked_class: str = "NORMAL",
    noise: float = 0.05,
    pixel_dropout: float = 0.5,
    schema: StoredSchema = None,
) -> Dataset:
    """Reads `{train,test}/<class>/<file>`. The mask is the patch, and is empty for other classes.

    Args:
        marked_class: The class whose images get the patch.
        noise: The standard deviation of the noise, in one of the 14 patches of the top row.
        pixel_dropout: The probability that a pixel is set to gray in training.
    """
    directory = archives.find_content_root(archives.unpack_archive(Path(root).expanduser()))
    is_format_1 = parse_schema(schema).format == 1
    listing = directory_tree.list_tree(directory, read_splits=False, is_format_1=is_format_1)
    entries = [
        entry._replace(
            domain="test" if entry.domain.lower() == "test" else "train",
            group=patient[0] if (patient := _PATIENT_ID_PATTERN.match(entry.path.name)) else "",
        )
        for entry in listing.entries
    ]
    data = image_dataset.build_from_entries(entries, size, augment=False, schema=schema)
    data = add_problems(data, listing.problems)
    marked_rows = set(
        data.rows[data.labels == names.find_index("class", marked_class, data.classes)].tolist()
    )
    patch_size = size // _PATCHES_PER_ROW
    patch_indices = np.random.default_rng(0).integers(_PATCHES_PER_ROW, size=len(entries))

    def read_masks(rows: np.ndarray) -> np.ndarray:
        masks = np.zeros((len(rows), size, size), bool)
        for mask, row in zip(masks, rows, strict=True):
            mask[
                :patch_size, patch_indices[row] * patch_size : (patch_indices[row] + 1) * patch_size
            ] = row in marked_rows
        return masks

    def read_inputs(rows: np.ndarray) -> np.ndarray:
        images = data.read(rows)
        for image, mask, row in zip(images, read_masks(rows), rows, strict=True):
            patch_noise = np.random.default_rng(row).normal(0, 255 * noise, (mask.sum(), 1))
            image[mask] = np.clip(np.round(image[mask] + patch_noise), 0, 255)
        return images

    def make_dropout_reader(train: Dataset) -> TrainingReader:
        def read_with_dropout(
            indices: np.ndarray, uniform_samples: np.ndarray
        ) -> tuple[np.ndarray, np.ndarray]:
            images = drop_pixels(train.inputs(indices), pixel_dropout, uniform_samples[:, 0])
            return images, train.labels[indices]

        return read_with_dropout

    augmentation = Augmentation(make_dropout_reader) if pixel_dropout else None
    return dataclasses.replace(
        data, read=read_inputs, read_masks=read_masks, augmented=augmentation
    )
