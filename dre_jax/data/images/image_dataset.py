"""Data sets of image files."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dre_jax.augmentation import host_crop
from dre_jax.core.errors import UserError, lookup_choice
from dre_jax.data import names
from dre_jax.data.dataset import Dataset, hash_arrays
from dre_jax.data.images import crops, directory_tree, image_cache, intensity, masks
from dre_jax.data.images.entries import ImageEntry, Problems, add_problems, format_problems
from dre_jax.data.images.schema import StoredSchema, parse_schema

_MAX_PATIENT_SHARE = 0.25


def read_images(
    root: str | Path,
    size: int = 224,
    *,
    augment: bool = True,
    flip: bool = True,
    domain_column: str = "",
    group_column: str = "",
    split_column: str = "",
    subgroups: Sequence[str] = (),
    bands: Sequence[int] = (),
    intensity_range: Sequence[float] = (),
    mask_orientation: str = "auto",
    schema: StoredSchema = None,
) -> Dataset:
    """Reads a tree of `<domain>/<class>/<file>`, a manifest, or a directory with `manifest.csv`.

    Args:
        root: The directory or manifest. A level of `train`, `val` and `test` declares the splits.
        size: The side length of the inputs.
        augment: Whether training crops, flips and jitters the images.
        flip: Whether the augmentation mirrors them.
        domain_column: The manifest's column of domains. By default it is recognized by its name,
            and `"none"` reads none. The same holds for `group_column` and `split_column`.
        group_column: The column of patients or bursts. `"none"` also ignores DICOM patient ids.
        split_column: The column of splits. `"none"` also reads no directory as a split.
        subgroups: The manifest's columns whose combinations of values are scored separately.
        bands: One or three bands of multi-band TIFF files, counted from 1.
        intensity_range: The values that become black and white in files that are not 8-bit. It
            replaces DICOM windows. By default, one range is fitted to all files.
        mask_orientation: Whether masks match the `"upright"` image, or its pixels as `"stored"`
            before EXIF rotation. `"auto"` decides by their shape.
        schema: The `schema` of the data that a model was trained on, to apply its intensity range
            and bands to new data.
    """
    image_schema = parse_schema(schema, intensity_range, bands)
    lookup_choice("data.mask_orientation", mask_orientation, dict.fromkeys(masks.ORIENTATIONS))
    root, is_format_1 = Path(root).expanduser(), image_schema.format == 1
    if not root.exists():
        raise UserError(f"data.root={root} does not exist. Expected a directory or a manifest.")
    manifest = root if root.is_file() else root / "manifest.csv"
    if manifest.is_file():
        from dre_jax.data.images import manifests  # Imports pandas, which loads slowly.

        columns = manifests.ColumnSettings(
            domain_column, group_column, split_column, subgroups, is_strict=schema is None
        )
        listing = manifests.list_manifest(manifest, columns, is_format_1=is_format_1)
    else:
        read_splits = split_column != "none"
        listing = directory_tree.list_tree(root, read_splits=read_splits, is_format_1=is_format_1)
        if subgroups and schema is None:
            raise UserError(f"data.subgroups={subgroups} requires a manifest, but {root} has none.")
    data = build_from_entries(
        listing.entries,
        size,
        augment=augment,
        flip=flip,
        schema=image_schema._asdict(),
        mask_orientation=mask_orientation,
        group_by_patient=group_column != "none",
    )
    return add_problems(data, listing.problems, listing.notes)


def _list_patient_ids(cache: image_cache.ImageCache) -> list[str]:
    """Returns the DICOM patient of each row, without placeholders such as `Anonymous`."""
    ids, indices, counts = np.unique(
        cache.files["patient_digest"], return_inverse=True, return_counts=True
    )
    is_patient = (ids != 0) & (counts <= _MAX_PATIENT_SHARE * counts[ids != 0].sum())
    return np.where(is_patient, ids.astype(str), "")[indices].tolist()


def _encode_groups(entries: Sequence[ImageEntry], ids: list[str], is_format_1: bool) -> np.ndarray:
    """Returns group indices. Each entry with an empty id is a group of its own."""
    if is_format_1:
        return names.encode_names([entry.group or str(entry.path) for entry in entries])[0]
    groups = names.encode_names(ids)[0]
    is_ungrouped = np.array(ids) == ""
    groups[is_ungrouped] = groups.max() + 1 + np.arange(is_ungrouped.sum())
    return groups


def build_from_entries(
    entries: Sequence[ImageEntry],
    size: int,
    *,
    augment: bool = True,
    flip: bool = True,
    schema: StoredSchema = None,
    mask_orientation: str = "auto",
    group_by_patient: bool = True,
) -> Dataset:
    """Decodes the entries' files, skipping and reporting those that are unreadable."""
    cache = image_cache.open_image_cache(
        lambda row: entries[row].path.read_bytes(),
        [image_cache.get_file_identity(entry.path) for entry in entries],
        host_crop.compute_cached_side(size),
        parse_schema(schema),
    )
    data = build_from_cache(
        cache,
        [str(entry.path) for entry in entries],
        names.encode_names([entry.label for entry in entries]),
        names.encode_names([entry.domain for entry in entries]),
        size,
        augment=augment,
        flip=flip,
    )
    if any(entry.masks or entry.boxes for entry in entries):
        read_masks, problems = masks.make_mask_reader(
            entries, cache.files, data.rows, size, mask_orientation
        )
        data = add_problems(dataclasses.replace(data, read_masks=read_masks), problems)

    annotations = {}
    group_ids = [entry.group for entry in entries]
    if group_by_patient and not any(group_ids):
        group_ids = _list_patient_ids(cache)
    if any(group_ids):
        annotations["groups"] = _encode_groups(entries, group_ids, cache.schema.format == 1)
    if any(entry.split >= 0 for entry in entries):
        annotations["splits"] = np.array([entry.split for entry in entries], np.int8)
    if entries[0].subgroup:
        annotations["subgroups"], subgroup_names = names.encode_names([e.subgroup for e in entries])
        data = dataclasses.replace(data, subgroup_names=subgroup_names)
    return dataclasses.replace(
        data,
        fingerprint=data.fingerprint + "".join(map(hash_arrays, annotations.values())),
        **{name: values[data.rows] for name, values in annotations.items()},
    )


def _find_file_problems(cache: image_cache.ImageCache, file_names: Sequence[str]) -> Problems:
    files, limits = cache.files, cache.schema.intensity_range

    def list_names(is_affected: np.ndarray) -> list[str]:
        return [
            file_names[row] + (f" ({cache.causes[row]})" if row in cache.causes else "")
            for row in np.flatnonzero(is_affected).tolist()
        ]

    def list_counts(field: str, unit: str) -> list[str]:
        rows = np.flatnonzero(files[field] > 1).tolist()
        return [f"{file_names[row]} ({files[field][row]} {unit})" for row in rows]

    has_lost_contrast = intensity.detect_lost_contrast(files["value_range"], limits or (0, 1))
    return {
        "unreadable": list_names(files["problem"] == image_cache.UNREADABLE),
        "too_large": list_names(files["problem"] == image_cache.TOO_LARGE),
        "truncated": list_names(files["problem"] == image_cache.TRUNCATED),
        "several_pages": list_counts("page_count", "pages"),
        "unused_bands": list_counts("band_count", "bands"),
        "lost_contrast": list_names(has_lost_contrast),
    }


def build_from_cache(
    cache: image_cache.ImageCache,
    file_names: Sequence[str],
    labels: tuple[np.ndarray, tuple[str, ...]],
    domains: tuple[np.ndarray, tuple[str, ...]],
    size: int,
    *,
    augment: bool = True,
    flip: bool = True,
) -> Dataset:
    """Builds a data set from cached images. `labels` and `domains` are `(indices, names)`."""
    problems, digests = _find_file_problems(cache, file_names), cache.files["digest"]
    is_usable = cache.files["problem"] <= image_cache.TRUNCATED
    for index, name in enumerate(domains[1]):
        if not is_usable[domains[0] == index].any():
            cause = format_problems(problems)[0]
            raise UserError(f"The domain {name!r} has no readable image. {cause}")

    def read_inputs(rows: np.ndarray) -> np.ndarray:
        return np.stack([host_crop.resize_square(cache.pixels(row), size) for row in rows])

    data = Dataset(
        np.arange(len(digests)),
        labels[0],
        domains[0],
        labels[1],
        domains[1],
        read_inputs,
        crops.make_crop_augmentation(cache, size, flip=flip) if augment else None,
        jitter_colour=augment,
        groups=digests if cache.schema.format == 1 else None,
        names=file_names,
        digests=digests,
        fingerprint=hash_arrays(digests, labels[0], domains[0]),
        schema=cache.schema._asdict(),
    )
    return add_problems(data[is_usable], problems)
