"""Terra Incognita, VLCS and PACS, in the form that DomainBed defined."""

import collections
import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dre_jax.core.errors import UserError, lookup_choice
from dre_jax.data.benchmarks import archives
from dre_jax.data.dataset import Dataset
from dre_jax.data.images import directory_tree, file_search, image_dataset
from dre_jax.data.images.entries import Box, ImageEntry
from dre_jax.data.images.schema import StoredSchema
from dre_jax.runtime.process import get_cache_directory

TERRA_URL = "https://storage.googleapis.com/public-datasets-lila/caltechcameratraps/"
_TERRA_IMAGES, _TERRA_ANNOTATIONS = "eccv_18_all_images_sm.tar.gz", "eccv_18_annotations.tar.gz"
_LOCATIONS = ("38", "43", "46", "100")
_SPECIES = "bird bobcat cat coyote dog empty opossum rabbit raccoon squirrel".split()  # noqa: SIM905
_TERRA_COUNT_RANGE = range(24_300, 24_801)
_DRIVE_URL = "https://drive.usercontent.google.com/download?export=download&confirm=t&id="


class Benchmark(NamedTuple):
    """A downloadable benchmark, with the published image count of each domain."""

    name: str
    url: str
    download_size: str
    counts: Mapping[str, int]


VLCS = Benchmark(
    "vlcs",
    _DRIVE_URL + "1skwblH1_okBwxWxmRsp9_qi15hyPpxg8",
    "about 4 GB",
    {"Caltech101": 1415, "LabelMe": 2656, "SUN09": 3282, "VOC2007": 3376},
)
PACS = Benchmark(
    "pacs",
    _DRIVE_URL + "1JFr8f805nMUelQWWmfnJR3y4_SYoN5Pd",
    "about 0.2 GB",
    {"art_painting": 2048, "cartoon": 2344, "photo": 1670, "sketch": 3929},
)


def _append_note(data: Dataset, note: str) -> Dataset:
    return dataclasses.replace(data, notes=(*data.notes, note))


def read_benchmark(
    benchmark: Benchmark,
    root: str,
    size: int,
    *,
    url: str = "",
    augment: bool = True,
    flip: bool = True,
    schema: StoredSchema = None,
) -> Dataset:
    """Reads the directory or archive `root`, or downloads the benchmark if `root` is empty."""
    if root:
        directory = archives.unpack_archive(Path(root).expanduser())
    else:
        target = get_cache_directory() / "data" / benchmark.name
        directory = archives.download_archive(url or benchmark.url, target, benchmark.download_size)
    data = image_dataset.read_images(
        archives.find_content_root(directory), size, augment=augment, flip=flip, schema=schema
    )
    counts = dict(zip(data.domain_names, np.bincount(data.domains).tolist(), strict=True))
    if counts == benchmark.counts:
        return data
    actual, published = (
        ", ".join(f"{name} {count:,}" for name, count in domain_counts.items())
        for domain_counts in (counts, benchmark.counts)
    )
    return _append_note(
        data, f"The image counts ({actual}) differ from the published ones ({published})."
    )


def _read_terra_annotations(directory: Path) -> dict[str, list[ImageEntry]]:
    """Merges the annotation files, and maps each file name to one entry per species."""
    images: dict[str, dict] = {}
    boxes: dict[tuple[str, str], set[Box]] = collections.defaultdict(set)
    for path in sorted(directory.rglob("[!.]*annotations*.json")):
        try:
            content = json.loads(path.read_bytes())
            species = {category["id"]: category["name"] for category in content["categories"]}
            images |= {image["id"]: image for image in content["images"]}
            for annotation in content["annotations"]:
                image_boxes = boxes[annotation["image_id"], species[annotation["category_id"]]]
                if annotation.get("bbox"):
                    x, y, width, height = annotation["bbox"]
                    image_boxes.add((x, y, x + width, y + height))
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{path} is not a camera-trap annotation file: {error!r}.") from error
    entries = collections.defaultdict(list)
    for (image_id, label), image_boxes in sorted(boxes.items()):
        image = images.get(image_id)
        if image and label in _SPECIES and str(image["location"]) in _LOCATIONS:
            entries[image["file_name"]].append(
                ImageEntry(
                    Path(image["file_name"]),
                    label,
                    f"location_{image['location']}",
                    image["seq_id"],
                    boxes=tuple(sorted(image_boxes)),
                    frame=(image["height"], image["width"]),
                )
            )
    if not entries:
        raise UserError(f"{directory} has no annotations for locations {', '.join(_LOCATIONS)}.")
    return entries


def _list_terra_entries(root: str, url: str) -> list[ImageEntry]:
    root_path = Path(root).expanduser() if root else get_cache_directory() / "data" / "terra"
    if root and not root_path.exists():
        raise UserError(
            f"data.root={root_path} does not exist. Expected a directory or an archive."
        )
    directory = root_path.parent if root_path.is_file() else root_path
    if root_path.is_dir() and any(archives.find_content_root(root_path).glob("location_*")):
        return directory_tree.list_tree(archives.find_content_root(root_path)).entries

    if any(not path.name.startswith(".") for path in directory.glob("*")) and not any(
        directory.glob("*eccv_18*")
    ):
        raise UserError(
            f"{directory} contains neither location_* directories nor the eccv_18 archives. To "
            "download them, set data.root to an empty directory or leave it unset."
        )

    def fetch_archive(name: str, size: str, member_filter: archives.MemberFilter) -> Path:
        if (directory / name).is_file():
            return archives.unpack_archive(directory / name, member_filter)
        return archives.download_archive(
            url + name, directory / name.split(".")[0], size, member_filter
        )

    if any(directory.glob("eccv_18_annotation_files/*.json")):
        entries_by_name = _read_terra_annotations(directory / "eccv_18_annotation_files")
    else:
        entries_by_name = _read_terra_annotations(
            fetch_archive(_TERRA_ANNOTATIONS, "3 MB", lambda name: True)
        )

    def is_annotated(name: str) -> bool:
        return Path(name).name in entries_by_name

    if root_path.is_file() and root_path.name != _TERRA_ANNOTATIONS:
        image_directory = archives.unpack_archive(root_path, is_annotated)
    else:
        image_directory = fetch_archive(_TERRA_IMAGES, "6.5 GB", is_annotated)
    files = {path.name: path for path in file_search.find_image_files(image_directory).images}
    return [
        entry._replace(path=files.get(name, image_directory / name))
        for name in entries_by_name
        for entry in entries_by_name[name]
    ]


def read_terra(
    root: str,
    size: int,
    *,
    url: str = "",
    split_by: str = "burst",
    augment: bool = True,
    flip: bool = True,
    schema: StoredSchema = None,
) -> Dataset:
    """Reads Terra Incognita, with boxes and burst ids unless DomainBed prepared `root`.

    Args:
        root: A directory that DomainBed prepared, a directory of the two archives, or the image
            archive. Missing archives are downloaded to it. By default, the cache.
        split_by: `"burst"` keeps the near-identical frames of one trigger on one side of the
            validation split; `"image"` is the published protocol, which does not.
    """
    by_burst = lookup_choice("data.split_by", split_by, {"burst": True, "image": False})
    entries = _list_terra_entries(root, url or TERRA_URL)
    entries = entries if by_burst else [entry._replace(group="") for entry in entries]
    data = image_dataset.build_from_entries(
        entries, size, augment=augment, flip=flip, schema=schema
    )
    if by_burst and not entries[0].group:
        data = _append_note(data, "data.root has no burst ids, so validation is split by image.")
    if len(data) in _TERRA_COUNT_RANGE:
        return data
    return _append_note(
        data, f"The {len(data):,} images differ from the published 24,300 to 24,800."
    )
