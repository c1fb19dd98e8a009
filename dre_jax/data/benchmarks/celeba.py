"""CelebA hair color, with glasses as a synthetic shortcut."""

import dataclasses
import re
from pathlib import Path

import numpy as np

from dre_jax.core.errors import UserError
from dre_jax.data.benchmarks import archives
from dre_jax.data.dataset import Dataset
from dre_jax.data.images import file_search, image_dataset
from dre_jax.data.images.entries import ImageEntry
from dre_jax.data.images.schema import StoredSchema

_HAIR_ATTRIBUTES = {"black": "Black_Hair", "blond": "Blond_Hair", "grey": "Gray_Hair"}


def _read_attributes(directory: Path) -> dict[str, set[str]]:
    """Reads each image's attributes from the official text file or its CSV version."""
    path = next(iter(sorted(directory.rglob("list_attr_celeba.*"))), None)
    if path is None:
        raise UserError(f"{directory} has no list_attr_celeba.txt or list_attr_celeba.csv.")
    rows = [re.findall(r'[^\s,;"]+', line) for line in path.read_text("utf-8-sig").splitlines()]
    header = next((row for row in rows if "Eyeglasses" in row), [])
    if not set(_HAIR_ATTRIBUTES.values()) <= set(header):
        raise UserError(
            f"{path} lacks the columns Eyeglasses and {', '.join(_HAIR_ATTRIBUTES.values())}."
        )
    # The official header has no name for the file column, so columns are indexed from the right.
    columns = {
        name: header.index(name) - len(header)
        for name in ("Eyeglasses", *_HAIR_ATTRIBUTES.values())
    }
    return {
        row[0]: {name for name, column in columns.items() if row[column] == "1"}
        for row in rows
        if len(row) >= len(header) and row is not header
    }


def read_celeba(
    root: str | Path,
    size: int = 224,
    *,
    train_count: int = 2000,
    test_count: int = 500,
    schema: StoredSchema = None,
) -> Dataset:
    """Builds three domains that are disjoint. The counts are upper limits per class.

    In `train` and `test_kept`, exactly those with black hair wear glasses. In `test_reversed`,
    exactly the others do.
    """
    directory = archives.unpack_archive(Path(root).expanduser())
    attributes = _read_attributes(directory)
    files = {
        path.name: path
        for path in file_search.find_image_files(directory).images
        if path.name in attributes
    }
    if not files:
        raise UserError(f"{directory} contains none of the images in its attribute list.")
    rng, entries, shortfalls = np.random.default_rng(0), [], []
    for label, hair in _HAIR_ATTRIBUTES.items():
        for correlated in (True, False):
            required_attributes = (
                {hair, "Eyeglasses"} if correlated == (label == "black") else {hair}
            )
            candidates = rng.permutation(
                [name for name in files if attributes[name] == required_attributes]
            ).tolist()
            # Too few candidates are divided proportionally, so that every domain has each class.
            test_size = min(test_count, len(candidates) * test_count // (train_count + test_count))
            allocations = [("test_reversed", candidates[:test_count], test_count)]
            if correlated:
                allocations = [
                    ("test_kept", candidates[:test_size], test_count),
                    ("train", candidates[test_size:][:train_count], train_count),
                ]
            for domain, file_names, requested_count in allocations:
                entries += [ImageEntry(files[name], label, domain) for name in file_names]
                if len(file_names) < requested_count:
                    shortfalls.append(f"{domain} {label} {len(file_names)}")
    data = image_dataset.build_from_entries(entries, size, augment=False, schema=schema)
    if not shortfalls:
        return data
    note = (
        f"There are fewer images than train_count={train_count} and test_count={test_count} "
        f"request: {', '.join(shortfalls)}."
    )
    return dataclasses.replace(data, notes=(*data.notes, note))
