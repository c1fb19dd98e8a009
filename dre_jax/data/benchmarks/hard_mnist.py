"""Hard MNIST: a digit among bands of noise and a smaller distractor digit."""

import dataclasses
import gzip
from pathlib import Path

import cv2
import numpy as np

from dre_jax.core.errors import UserError
from dre_jax.data.benchmarks import archives
from dre_jax.data.dataset import Dataset, hash_arrays
from dre_jax.data.images import directory_tree, image_dataset

_DIGIT_SIZE = 28


def _read_colorized(directory: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    data = image_dataset.build_from_entries(
        directory_tree.list_tree(directory, read_splits=False).entries, _DIGIT_SIZE, augment=False
    )
    is_test = np.array([name.lower().startswith("test") for name in data.domain_names])
    return data.inputs(), np.array(data.classes)[data.labels], is_test[data.domains]


def _read_idx_files(directory: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Reads MNIST's four IDX files as white digits on a red, green or blue background."""

    def read_idx(pattern: str, header_size: int) -> np.ndarray:
        path = next((path for path in sorted(directory.glob(pattern)) if path.is_file()), None)
        if path is None:
            raise UserError(f"{directory} has no file {pattern}.")
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        return np.frombuffer(content, np.uint8, offset=header_size)

    prefixes = ("train", "t10k")
    intensities = np.concatenate(
        [read_idx(f"{prefix}-images*", 16) for prefix in prefixes]
    ).reshape(-1, _DIGIT_SIZE, _DIGIT_SIZE, 1)
    train, test = (read_idx(f"{prefix}-labels*", 8) for prefix in prefixes)
    colors = (
        255 * np.eye(3, dtype=np.uint8)[np.random.default_rng(0).integers(3, size=len(intensities))]
    )
    digits = np.where(intensities > 127, np.uint8(255), colors[:, None, None])
    return (
        digits,
        np.concatenate([train, test]).astype(str),
        np.arange(len(intensities)) >= len(train),
    )


def _render_scene(
    row: int, digits: np.ndarray, distractor_rows: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(row)
    digit = digits[row]
    canvas = np.full((size, size, 3), digit.min((0, 1)))
    for view in (canvas, canvas.swapaxes(0, 1)):
        for _ in range(rng.integers(3)):
            width = rng.integers(1, size * 50 // 224 + 1)
            start = rng.integers(size - width + 1)
            view[start : start + width] = rng.integers(256, size=(width, size, 3), dtype=np.uint8)
    for tile, side in ((digits[rng.choice(distractor_rows)], size // 4), (digit, size // 2)):
        tile = cv2.resize(
            tile,
            (side, side),
            interpolation=cv2.INTER_AREA if side < _DIGIT_SIZE else cv2.INTER_LINEAR,
        )
        top, left = rng.integers(size - side + 1, size=2)
        canvas[top : top + side, left : left + side] = tile
    mask = np.zeros((size, size), bool)
    mask[top : top + side, left : left + side] = tile.min(-1) > 127
    return canvas, mask


def read_hard_mnist(root: str | Path, size: int = 224) -> Dataset:
    """Builds the domains `train` and `test`. The mask covers the pixels of the large digit.

    Args:
        root: The directory or archive of colorized MNIST (`{training,testing}/<digit>/*.png`), or
            a directory with the four IDX files of plain MNIST.
    """
    directory = archives.unpack_archive(Path(root).expanduser())
    is_idx_format = any(directory.glob("train-images*"))
    digits, labels, is_test = (
        _read_idx_files(directory)
        if is_idx_format
        else _read_colorized(archives.find_content_root(directory))
    )
    # A distractor comes from the same split, so that no test digit appears in training.
    rows_by_split = [np.flatnonzero(~is_test), np.flatnonzero(is_test)]

    def render_row(row: int) -> tuple[np.ndarray, np.ndarray]:
        return _render_scene(row, digits, rows_by_split[int(is_test[row])], size)

    def read_inputs(rows: np.ndarray) -> np.ndarray:
        return np.stack([image for image, _ in map(render_row, rows)])

    def read_masks(rows: np.ndarray) -> np.ndarray:
        return np.stack([mask for _, mask in map(render_row, rows)])

    data = Dataset.from_reader(read_inputs, len(digits), labels, np.where(is_test, "test", "train"))
    return dataclasses.replace(
        data, read_masks=read_masks, fingerprint=hash_arrays(digits, data.labels)
    )
