"""Derives the classes, domains and splits of images from the names of their directories."""

import collections
import re
from collections.abc import Collection
from pathlib import Path

from dre_jax.core.errors import UserError, format_choices
from dre_jax.data import names
from dre_jax.data.images import file_search, mask_files
from dre_jax.data.images.entries import ImageEntry, Listing, format_problems

_Directories = tuple[str, ...]

_MAX_SPLIT_DEPTH = 3
_SPLIT_SUFFIX = re.compile(r"[-_ ]?(set|data|images)$", re.IGNORECASE)


def _parse_split_directory(name: str) -> int | None:
    return names.parse_split_name(_SPLIT_SUFFIX.sub("", name))


def _find_split_levels(root: Path, leaves: Collection[_Directories]) -> dict[_Directories, int]:
    """Returns the index of the split directory, for each of `leaves` that has one."""
    levels: dict[_Directories, int] = {}
    for level in range(_MAX_SPLIT_DEPTH):
        remaining = [leaf for leaf in leaves if leaf not in levels and len(leaf) > level]
        children = collections.defaultdict(set)
        for leaf in remaining:
            children[leaf[:level]].add(leaf[level])
        splits = {name: _parse_split_directory(name) for name in set().union(*children.values())}
        # Among other names, one name such as `train` is a class or a domain.
        if None in splits.values() and len(set(splits.values())) < 3:
            continue
        for parent, siblings in children.items():
            others = sorted(name for name in siblings if splits[name] is None)
            if others and len(others) < len(siblings):
                raise UserError(
                    f"{root.joinpath(*parent)} holds both splits and other directories "
                    f"({format_choices(others)}). Move those, or set data.split_column=none to "
                    "read no directory as a split."
                )
        levels |= {leaf: level for leaf in remaining if splits[leaf[level]] is not None}
    return levels


def _check_depths(examples: dict[_Directories, Path], roles: dict[_Directories, list[str]]) -> None:
    shallowest = min(roles, key=lambda leaf: len(roles[leaf]))
    deepest = max(roles, key=lambda leaf: len(roles[leaf]))
    min_depth, max_depth = len(roles[shallowest]), len(roles[deepest])
    if min_depth < 2 and (min_depth, max_depth) != (1, 1):
        detail = f", while {examples[deepest]} is nested deeper" if max_depth > min_depth else ""
        raise UserError(
            f"{examples[shallowest]} is not in a <domain>/<class>/ directory{detail}. Move it, or "
            "list the images and their labels in a manifest."
        )


def _describe_disjoint_classes(pairs: Collection[tuple[str, str]]) -> tuple[str, ...]:
    """Returns a note if the `(domain, class)` pairs suggest `<class>/<patient>/<file>`."""
    domains = {domain for domain, _ in pairs}
    labels = sorted({names.canonicalize(label) for _, label in pairs})
    if not 1 < len(domains) < len(labels) == len(pairs):
        return ()
    return (
        f"No class directory ({format_choices(labels, 5)}) occurs in two domains. If the classes "
        f"are {format_choices(sorted(domains), 5)}, list the images in a manifest.",
    )


def list_tree(root: Path, *, read_splits: bool = True, is_format_1: bool = False) -> Listing:
    """Lists `<root>/<domain>/<class>/.../<file>` or, for one domain, `<root>/<class>/<file>`.

    Args:
        read_splits: Whether a level of `train`, `val` and `test` directories, above or below
            those, declares the splits.
        is_format_1: Whether to recognize no splits, no masks, and only the suffixes of format 1.
    """
    paths, unsupported = file_search.find_image_files(root, is_format_1=is_format_1)
    problems = {"unsupported_format": unsupported}
    if not paths:
        message = f"{root} contains no images. Expected <domain>/<class>/<file> below it."
        raise UserError(" ".join([message, *format_problems(problems)]))
    masks: dict[Path, tuple[Path, ...]] = {}
    if not is_format_1:
        paths, masks, problems["mask_without_image"] = mask_files.pair_mask_files(root, paths)
    depth = len(root.parts)
    leaves = [path.parts[depth:-1] for path in paths]
    examples = dict(zip(leaves, paths, strict=True))
    levels = _find_split_levels(root, examples) if read_splits and not is_format_1 else {}
    has_mask_directories = any(image.parent != found[0].parent for image, found in masks.items())
    ignored_names = mask_files.IMAGE_DIRECTORIES if has_mask_directories else ()
    roles = {
        leaf: [
            name
            for level, name in enumerate(leaf)
            if level != levels.get(leaf) and name.lower() not in ignored_names
        ]
        for leaf in examples
    }
    _check_depths(examples, roles)
    pairs = {leaf: ("all", r[0]) if len(r) == 1 else (r[0], r[1]) for leaf, r in roles.items()}
    splits = {leaf: _parse_split_directory(leaf[level]) or 0 for leaf, level in levels.items()}
    entries = [
        ImageEntry(
            path,
            pairs[leaf][1],
            pairs[leaf][0],
            masks=masks.get(path, ()) if masks else (),
            split=splits.get(leaf, -1),
        )
        for path, leaf in zip(paths, leaves, strict=True)
    ]
    return Listing(entries, problems, _describe_disjoint_classes(set(pairs.values())))
