"""Reads the mask files and boxes of images as boolean arrays."""

import math
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from dre_jax.core.errors import UserError
from dre_jax.data.dataset import Reader
from dre_jax.data.images import decoding
from dre_jax.data.images.entries import ImageEntry, Problems
from dre_jax.runtime.process import count_cpus

ORIENTATIONS = ("auto", "upright", "stored")

_VOID_INDEX, _VOID_COLOR = 255, [224, 224, 192]
_MAX_GRAY_LABEL, _MAX_PALETTE_LABEL = 32, 200
_ASPECT_TOLERANCE = 0.05
_CHUNK_SIZE = 256


def _find_foreground(mask: Image.Image, is_lossless: bool) -> np.ndarray:
    if len(mask.getbands()) > 1:
        rgba = np.asarray(mask.convert("RGBA"), np.float32)
        values = rgba[..., :3].max(-1) * rgba[..., 3] / 255
    else:
        values = np.asarray(mask)
    is_palette = mask.mode == "P"
    if is_lossless and mask.mode in ("L", "P") and values.max() == _VOID_INDEX:
        # In a label map, 255 marks the outline that Pascal VOC and its successors leave undecided.
        labels = np.where(values == _VOID_INDEX, 0, values)
        max_label = _MAX_PALETTE_LABEL if is_palette else _MAX_GRAY_LABEL
        if 0 < labels.max() <= max_label or (mask.getpalette() or [])[765:] == _VOID_COLOR:
            values = labels
    # Label maps contain small integers. Black-and-white masks may contain compression noise.
    return values > (values.max() / 4 if values.max() > 127 and not is_palette else 0)


def _matches_aspect(shape: Sequence[int], full_size: Sequence[int]) -> bool:
    return abs(math.log(shape[0] * full_size[1] / (shape[1] * full_size[0]))) <= _ASPECT_TOLERANCE


def decode_mask(
    path: Path, full_size: Sequence[int], image_orientation: int, size: int, orientation: str
) -> tuple[np.ndarray, bool]:
    """Reads a mask at `size` x `size`. Black is the background.

    Args:
        full_size: The upright image's `(height, width)`.
        image_orientation: The image's EXIF orientation.
        orientation: Whether a mask without an EXIF tag of its own matches the `"upright"` image
            or the `"stored"` pixels. With `"auto"`, it is upright unless its shape is transposed.

    Returns:
        The mask, and whether `"auto"` could not determine its orientation.
    """
    try:
        with Image.open(path, formats=decoding.PILLOW_FORMATS) as file:
            is_undecided = image_orientation != 1 and decoding.get_orientation(file) == 1
            foreground = _find_foreground(ImageOps.exif_transpose(file), file.format != "JPEG")
    except (*decoding.DECODE_ERRORS, Image.DecompressionBombError) as error:
        raise UserError(f"The mask {path} cannot be read: {error}") from error
    is_ambiguous = False
    if is_undecided and orientation != "upright":
        rotated = decoding.apply_orientation(foreground, image_orientation)
        fits_upright = _matches_aspect(foreground.shape, full_size)
        if orientation == "stored" or not fits_upright:
            foreground = rotated
        else:
            is_ambiguous = _matches_aspect(rotated.shape, full_size)
    if not _matches_aspect(foreground.shape, full_size):
        height, width = foreground.shape
        raise UserError(
            f"The mask {path} must have the aspect ratio of its image "
            f"({full_size[1]} x {full_size[0]}), got {width} x {height}."
        )
    coverage = cv2.resize(foreground.astype(np.float32), (size, size), interpolation=cv2.INTER_AREA)
    return coverage >= 0.5, is_ambiguous


def _draw_boxes(entry: ImageEntry, full_size: Sequence[int], size: int) -> np.ndarray:
    mask = np.zeros((size, size), bool)
    height, width = entry.frame or full_size
    for box in entry.boxes:
        x0, y0, x1, y1 = (
            min(max(value * size / side, 0), size)
            for value, side in zip(box, (width, height, width, height), strict=True)
        )
        mask[int(y0) : math.ceil(y1), int(x0) : math.ceil(x1)] = True
    return mask


def make_mask_reader(
    entries: Sequence[ImageEntry], files: np.ndarray, rows: np.ndarray, size: int, orientation: str
) -> tuple[Reader, Problems]:
    """Decodes the mask files of `rows` once, and keeps them in memory as compressed bits.

    Args:
        files: The index of the entries' `ImageCache`.
        orientation: See `decode_mask`.
    """
    full_sizes = files["full_size"].tolist()
    compressed: dict[int, bytes] = {}
    ambiguous_rows, full_rows = [], []

    def decode_row(row: int) -> tuple[np.ndarray, bool]:
        arguments = full_sizes[row], int(files["orientation"][row]), size, orientation
        masks, flags = zip(*(decode_mask(p, *arguments) for p in entries[row].masks), strict=True)
        return np.any(masks, 0), any(flags)

    file_rows = [row for row in rows.tolist() if entries[row].masks]
    with ThreadPoolExecutor(count_cpus()) as pool:
        for start in range(0, len(file_rows), _CHUNK_SIZE):
            chunk = file_rows[start : start + _CHUNK_SIZE]
            for row, (mask, is_ambiguous) in zip(chunk, pool.map(decode_row, chunk), strict=True):
                compressed[row] = zlib.compress(np.packbits(mask).data, 1)
                ambiguous_rows += [row] * is_ambiguous
                full_rows += [row] * bool(mask.all())

    def read_mask(row: int) -> np.ndarray:
        if row not in compressed:
            return _draw_boxes(entries[row], full_sizes[row], size)
        bits = np.frombuffer(zlib.decompress(compressed[row]), np.uint8)
        return np.unpackbits(bits, count=size * size).reshape(size, size).view(bool)

    def has_outside_box(row: int) -> bool:
        height, width = entries[row].frame or full_sizes[row]
        return any(x0 >= width or y0 >= height for x0, y0, _, _ in entries[row].boxes)

    problem_rows = {
        "ambiguous_mask_orientation": ambiguous_rows,
        "mask_without_background": full_rows,
        "box_outside_image": list(filter(has_outside_box, rows.tolist())),
    }
    problems = {kind: [entries[row].path for row in found] for kind, found in problem_rows.items()}
    return lambda rows: np.stack([read_mask(row) for row in rows]), problems
