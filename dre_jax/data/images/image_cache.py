"""Decodes every image once, before training, and caches the downscaled pixels on disk.

Decoding a camera-trap frame costs thirty times as much as augmenting it. A cache file is named
after the identities of its images, so a changed image is never served stale. Images that
exceed the size limit are decoded again on each read, with identical results.
"""

import concurrent.futures
import contextlib
import hashlib
import json
import shutil
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from PIL import Image
from tqdm.auto import tqdm

from dre_jax.core.errors import UserError
from dre_jax.data.images import decoding, intensity
from dre_jax.data.images.schema import ImageSchema
from dre_jax.runtime.files import hold_lock, name_file_in_errors
from dre_jax.runtime.process import count_cpus, get_cache_directory

MAX_CACHE_BYTES = 20 * 10**9
"""The size limit of the cache. The least recently used data sets are evicted first."""

_VERSION = 3
_CHUNK_SIZE = 256
_VERIFIED_IMAGE_COUNT = 64
_INDEX_DTYPE = np.dtype(
    [
        ("offset", np.int64),
        ("shape", np.int32, 2),
        ("full_size", np.int32, 2),
        ("digest", np.uint64),
        ("problem", np.uint8),
        ("orientation", np.uint8),
        ("page_count", np.int32),
        ("band_count", np.int32),
        ("patient_digest", np.uint64),
        ("is_scaled", bool),
        ("value_range", np.float64, 2),
    ]
)
VALID, TRUNCATED, UNREADABLE, TOO_LARGE = range(4)

_ByteReader = Callable[[int], bytes]


class ImageCache(NamedTuple):
    """The decoded images of a data set.

    Attributes:
        pixels: Maps a row to its image.
        files: A record for each row, with its `problem` and the properties of a `DecodedImage`.
        schema: The schema of the pixels. It has an intensity range if any file needs one.
        causes: The reason why a row is unreadable, where it is known.
    """

    pixels: Callable[[int], np.ndarray]
    files: np.ndarray
    schema: ImageSchema
    causes: dict[int, str]


def get_file_identity(path: Path) -> str:
    """Returns a key that changes with the file, even if its size and mtime are restored."""
    try:
        status = path.stat()
    except OSError:
        return f"{path.absolute()} missing"
    return f"{path.absolute()} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _compute_digest(content: bytes | memoryview) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def _decode_rows(
    read_bytes: _ByteReader, rows: Sequence[int], side: int, schema: ImageSchema
) -> Iterator[tuple[int, decoding.DecodedImage | Exception]]:
    def try_decode(row: int) -> decoding.DecodedImage | Exception:
        try:
            return decoding.decode_image(read_bytes(row), side, schema)
        except (*decoding.DECODE_ERRORS, Image.DecompressionBombError) as error:
            return error

    with (
        concurrent.futures.ThreadPoolExecutor(count_cpus()) as pool,
        tqdm(total=len(rows), desc="Reading images", delay=2, leave=False) as progress_bar,
    ):
        for start in range(0, len(rows), _CHUNK_SIZE):
            chunk = rows[start : start + _CHUNK_SIZE]
            yield from zip(chunk, pool.map(try_decode, chunk), strict=True)
            progress_bar.update(len(chunk))


def _fit_schema(schema: ImageSchema, index: np.ndarray) -> ImageSchema:
    """Adds the intensity range of the indexed files to `schema`, if it needs and lacks one."""
    is_scaled = index["is_scaled"]
    if schema.intensity_range or not is_scaled.any():
        return schema
    # A few previews among high-bit-depth files do not determine the scale.
    has_8_bit_files = bool(is_scaled[index["problem"] <= TRUNCATED].mean() < 0.9)
    limits = intensity.fit_range(index["value_range"][is_scaled], has_8_bit_files=has_8_bit_files)
    return schema._replace(intensity_range=limits)


def build_index(
    read_bytes: _ByteReader,
    count: int,
    side: int,
    schema: ImageSchema,
    pixel_stream: IO[bytes] | None = None,
) -> tuple[np.ndarray, ImageSchema, dict[int, str]]:
    """Decodes all files, and returns the `files`, `schema` and `causes` of their `ImageCache`.

    Without an intensity range in `schema`, the files that need one are decoded twice: to fit the
    range, and to apply it.
    """
    index, offset = np.zeros(count, _INDEX_DTYPE), 0
    causes: dict[int, str] = {}
    rows: Sequence[int] = range(count)
    while rows:
        deferred_rows = []
        for row, image in _decode_rows(read_bytes, rows, side, schema):
            if isinstance(image, Exception):
                is_too_large = isinstance(image, Image.DecompressionBombError)
                index["problem"][row] = TOO_LARGE if is_too_large else UNREADABLE
                causes |= {row: str(image)} if isinstance(image, UserError) else {}
                continue
            index[row] = (
                *(offset, image.pixels.shape[:2], image.full_size),
                *(_compute_digest(image.pixels.data), TRUNCATED if image.truncated else VALID),
                *(image.orientation, image.page_count, image.band_count),
                _compute_digest(image.patient_id.encode()) if image.patient_id else 0,
                *(image.value_range is not None, image.value_range or (0, 0)),
            )
            if image.value_range and not schema.intensity_range:
                deferred_rows.append(row)
            elif pixel_stream:
                offset += pixel_stream.write(image.pixels.data)
        rows, schema = deferred_rows, _fit_schema(schema, index)
    return index, schema, causes


def _evict_cache_entries(directory: Path, required_bytes: int) -> bool:
    """Evicts old entries to free `required_bytes`, and returns whether a new entry fits."""
    if required_bytes > MAX_CACHE_BYTES:
        return False
    stored = sorted(directory.glob("*.pixels"), key=lambda path: path.stat().st_mtime)
    while stored and required_bytes + sum(path.stat().st_size for path in stored) > MAX_CACHE_BYTES:
        for path in directory.glob(f"{stored.pop(0).stem}.*"):
            path.unlink()
    return 2 * required_bytes < shutil.disk_usage(directory).free


def _write_entry(
    index_file: Path, read_bytes: _ByteReader, count: int, side: int, schema: ImageSchema
) -> None:
    pixel_file = index_file.with_suffix(".pixels")
    # Unlinking keeps the memory maps of other processes valid.
    index_file.unlink(missing_ok=True)
    pixel_file.unlink(missing_ok=True)
    fits_in_cache = _evict_cache_entries(index_file.parent, count * side * side * 3)
    with (
        name_file_in_errors(pixel_file),
        pixel_file.open("wb") if fits_in_cache else contextlib.nullcontext() as pixel_stream,
    ):
        index, schema, causes = build_index(read_bytes, count, side, schema, pixel_stream)
    # The index is written last and has checksums, so an interrupted build is never used.
    metadata = json.dumps([schema.intensity_range, fits_in_cache, list(causes.items())])
    with name_file_in_errors(index_file):
        np.savez(index_file, index=index, metadata=metadata.encode())


def _read_entry(
    index_file: Path, read_bytes: _ByteReader, side: int, schema: ImageSchema
) -> ImageCache:
    """Opens a cache entry. Raises a `ValueError` if it is corrupt or has another scale."""
    with index_file.open("rb") as file, np.load(file) as archive:
        index = archive["index"]
        limits, has_pixels, causes = json.loads(archive["metadata"].item())
    schema = _fit_schema(schema, index)
    if index["is_scaled"].any() and schema.intensity_range != tuple(limits):
        raise ValueError(f"{index_file} has the intensity range {limits}.")
    usable_rows = np.flatnonzero(index["problem"] <= TRUNCATED)
    if not (has_pixels and len(usable_rows)):

        def decode_pixels(row: int) -> np.ndarray:
            return decoding.decode_image(read_bytes(row), side, schema).pixels

        return ImageCache(decode_pixels, index, schema, dict(causes))
    pixel_file = index_file.with_suffix(".pixels")
    stored = np.asarray(np.memmap(pixel_file, np.uint8, "r"))
    offsets, shapes = index["offset"].tolist(), index["shape"].tolist()

    def read_pixels(row: int) -> np.ndarray:
        height, width = shapes[row]
        return stored[offsets[row] : offsets[row] + height * width * 3].reshape(height, width, 3)

    sample = usable_rows[:: max(len(usable_rows) // _VERIFIED_IMAGE_COUNT, 1)].tolist()
    if len(stored) != 3 * index["shape"][usable_rows].prod(1, np.int64).sum() or any(
        _compute_digest(read_pixels(row).data) != index["digest"][row] for row in sample
    ):
        raise ValueError(f"{pixel_file} is corrupt or truncated.")
    pixel_file.touch()
    return ImageCache(read_pixels, index, schema, dict(causes))


def open_image_cache(
    read_bytes: _ByteReader, identities: Sequence[str], side: int, schema: ImageSchema
) -> ImageCache:
    """Opens the cache of the files with these identities, and builds it unless it is intact."""
    # The subdirectory name is part of the on-disk format: eviction must find existing entries.
    directory = get_cache_directory() / "pictures"
    directory.mkdir(parents=True, exist_ok=True)
    # The key omits the intensity range, so a resumed run finds the entry that fitted its range.
    arguments = _VERSION, side, schema._replace(intensity_range=None), list(identities)
    index_file = directory / f"{hashlib.sha256(repr(arguments).encode()).hexdigest()[:24]}.npz"
    with hold_lock(directory / "lock"):
        with contextlib.suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            cache = _read_entry(index_file, read_bytes, side, schema)
            # One file of each cause is retried, since a missing decoder may have been installed.
            rows = list({cause: row for row, cause in cache.causes.items()}.values())
            retried = _decode_rows(read_bytes, rows, side, schema)
            if all(isinstance(result, Exception) for _, result in retried):
                return cache
        _write_entry(index_file, read_bytes, len(identities), side, schema)
        return _read_entry(index_file, read_bytes, side, schema)
