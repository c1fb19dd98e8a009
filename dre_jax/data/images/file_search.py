"""Finds the image files below a directory."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from dre_jax.data.images import formats

_SYSTEM_DIRECTORIES = ("__MACOSX", "@eaDir")
_REPORT_SIGNATURE = " · dre-jax</title>".encode()


class FoundFiles(NamedTuple):
    """The images, and the files that may be images but have an unsupported format."""

    images: list[Path]
    unsupported: list[Path]


def _list_own_outputs(directory: Path, names: Collection[str]) -> list[str]:
    """Returns the names of the images and maps that this package's commands wrote there."""
    outputs = []
    if "predictions.csv" in names or ".predictions.jsonl" in names:
        outputs += ["overlays", "maps"]
    report = directory / "report.html"
    if "maps.png" in names and report.is_file() and _REPORT_SIGNATURE in report.read_bytes():
        outputs.append("maps.png")
    return outputs


def find_image_files(root: Path, *, is_format_1: bool = False) -> FoundFiles:
    """Searches `root` in sorted order. Follows symlinks; skips hidden files and own outputs."""
    found = FoundFiles([], [])
    suffixes = formats.FORMAT_1_SUFFIXES if is_format_1 else formats.SUFFIXES

    def search_directory(directory: Path, ancestors: tuple[str, ...]) -> None:
        if (real_path := os.path.realpath(directory)) in ancestors:
            return
        items = {item.name: item for item in os.scandir(directory)}
        excluded = {*_SYSTEM_DIRECTORIES, *_list_own_outputs(directory, items)}
        other_files, has_images = [], False
        for name in sorted(items):
            if name.startswith(".") or name in excluded:
                continue
            path = directory / name
            if items[name].is_dir():
                search_directory(path, (*ancestors, real_path))
            elif path.suffix.lower() in suffixes or (
                not is_format_1 and formats.has_image_header(path)
            ):
                found.images.append(path)
                has_images = True
            else:
                other_files.append(path)
        found.unsupported.extend(
            path for path in other_files if formats.may_be_image(path, is_beside_images=has_images)
        )

    search_directory(root, ())
    return found
