"""Pairs the mask files in a directory tree with their images."""

import collections
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

IMAGE_DIRECTORIES = frozenset({"image", "images", "img", "imgs"})
_MASK_DIRECTORIES = frozenset({"mask", "masks", "segmentation", "segmentations", "ground_truth"})
_MASK_AFFIX = re.compile(r"[-_. ](mask|seg|segmentation|gt)([-_]?\d{1,2})?$|^mask[-_]")


class PairedFiles(NamedTuple):
    """The files that are not masks, the masks of those that have any, and the unpaired masks."""

    images: list[Path]
    masks: dict[Path, tuple[Path, ...]]
    orphans: list[Path]


def pair_mask_files(root: Path, paths: Sequence[Path]) -> PairedFiles:
    """Pairs `x.jpg` with `x_mask.png` beside it, and `images/x.jpg` with `masks/x.png`.

    A name alone does not make a file a mask, since `mask` may be a class: its image must exist,
    or those of most such files in its directory.
    """
    depth = len(root.parts)
    directory_keys: dict[tuple[str, ...], tuple[tuple[str, ...], bool]] = {}
    images: dict[tuple[tuple[str, ...], str], list[Path]] = collections.defaultdict(list)
    candidates = collections.defaultdict(list)
    for path in paths:
        if (directories := path.parts[depth:-1]) not in directory_keys:
            names = [name.lower() for name in directories]
            common = (name for name in names if name not in IMAGE_DIRECTORIES | _MASK_DIRECTORIES)
            directory_keys[directories] = tuple(common), not _MASK_DIRECTORIES.isdisjoint(names)
        directory_key, is_in_mask_directory = directory_keys[directories]
        stem = path.stem.lower()
        image_stem = _MASK_AFFIX.sub("", stem)
        if is_in_mask_directory or image_stem != stem:
            candidates[directories].append((path, (directory_key, image_stem)))
        else:
            images[directory_key, stem].append(path)

    masks: dict[Path, tuple[Path, ...]] = {}
    mask_paths, orphans = set(), []
    for siblings in candidates.values():
        unpaired = [path for path, key in siblings if key not in images]
        if 2 * len(unpaired) <= len(siblings):
            orphans += unpaired
            for path, key in siblings:
                mask_paths.add(path)
                masks |= {image: (*masks.get(image, ()), path) for image in images.get(key, ())}
    image_paths = [path for path in paths if path not in mask_paths] if masks else list(paths)
    return PairedFiles(image_paths, masks, orphans)
