"""Explains image files: a row, a map and an overlay for each."""

import functools
import io
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from dre_jax import inference
from dre_jax.app.console import log_progress
from dre_jax.app.explanations.predictions import Row, predict_and_explain
from dre_jax.app.output_files import slugify
from dre_jax.app.runs import Run
from dre_jax.augmentation import host_crop
from dre_jax.core.errors import UserError, format_choices
from dre_jax.data.images import decoding, file_search, image_cache, intensity, mask_files
from dre_jax.data.images.decoding import DecodedImage
from dre_jax.data.images.entries import format_problems
from dre_jax.data.images.schema import ImageSchema, get_stored_schema, parse_schema
from dre_jax.data.tabular.formats import is_table_file
from dre_jax.report import overlays
from dre_jax.runtime import files
from dre_jax.runtime.process import count_cpus

OUTPUT_DIRECTORIES = ("maps", "overlays")
_OVERLAY_SIDE = 512


def list_image_paths(inputs: Sequence[Path]) -> list[Path]:
    """Expands directories and manifests to image files, and reports unsupported ones."""
    paths: list[Path] = []
    for path in inputs:
        if path.is_dir():
            found = file_search.find_image_files(path)
            paths += mask_files.pair_mask_files(path, found.images).images
            for note in format_problems({"unsupported_format": found.unsupported}):
                log_progress(f"Note: {note}")
        elif is_table_file(path):
            from dre_jax.data.images import manifests  # It imports pandas, which is slow.

            paths += manifests.list_paths(path)
        else:
            paths.append(path)
    if not paths:
        raise UserError(f"There are no images in {format_choices(inputs)}.")
    return paths


def _write_map_files(directory: Path, name: str, image: DecodedImage, map_: np.ndarray) -> Row:
    scale = min(_OVERLAY_SIDE / max(image.full_size), 1)
    height, width = (max(round(side * scale), 1) for side in image.full_size)
    pixels = cv2.resize(image.pixels, (width, height), interpolation=cv2.INTER_AREA)
    _, png = cv2.imencode(".png", cv2.cvtColor(overlays.overlay(pixels, map_), cv2.COLOR_RGB2BGR))
    npy = io.BytesIO()
    np.save(npy, map_)
    paths = {"map": f"maps/{name}.npy", "overlay": f"overlays/{name}.png"}
    for path, content in zip(paths.values(), (npy.getvalue(), png.tobytes()), strict=True):
        with files.name_file_in_errors(directory / path):
            (directory / path).write_bytes(content)
    return dict(paths)


def _name_problem(image: DecodedImage, schema: ImageSchema) -> str:
    has_lost_contrast = (
        image.value_range
        and schema.intensity_range
        and intensity.detect_lost_contrast(np.array([image.value_range]), schema.intensity_range)[0]
    )
    problems = {
        "truncated": image.truncated,
        "several_pages": image.page_count > 1,
        "lost_contrast": has_lost_contrast,
    }
    return next((name for name, is_present in problems.items() if is_present), "")


def _make_image_reader(
    run: Run, paths: Sequence[Path]
) -> Callable[[Path], tuple[np.ndarray, DecodedImage | None, str]]:
    """Returns `path -> (input, preview, problem)`, which applies the run's schema."""
    shape = run.dataset["example_shape"]
    side = host_crop.compute_cached_side(shape[0])
    run_schema, fit_lock = parse_schema(get_stored_schema(run.dataset)), threading.Lock()

    @functools.cache
    def fit_schema() -> ImageSchema:
        return image_cache.build_index(lambda i: paths[i].read_bytes(), len(paths), 1, run_schema)[
            1
        ]

    def read_image(path: Path) -> tuple[np.ndarray, DecodedImage | None, str]:
        # The model's input is decoded separately, at the size that gives the pixels of training.
        try:
            content, schema = path.read_bytes(), run_schema
            image = decoding.decode_image(content, side, schema)
            if image.value_range and not schema.intensity_range:  # The run had only 8-bit files.
                with fit_lock:
                    schema = fit_schema()
                image = decoding.decode_image(content, side, schema)
            preview = decoding.decode_image(content, _OVERLAY_SIDE, schema)
        except (*decoding.DECODE_ERRORS, Image.DecompressionBombError) as error:
            cause = f": {error}" if isinstance(error, UserError) else ""
            log_progress(f"Note: {path} is not a readable image{cause}.")
            return np.zeros(shape, np.uint8), None, "unreadable"
        return (
            host_crop.resize_square(image.pixels, shape[0]),
            preview,
            _name_problem(image, schema),
        )

    return read_image


def explain_images(
    run: Run, paths: Sequence[Path], output_directory: Path, start_index: int
) -> Iterator[Row]:
    """Yields the row of each file from `start_index` on, once its map and overlay are written."""
    batch_size = inference.choose_batch_size(run.dataset["example_shape"], len(paths))
    read_image = _make_image_reader(run, paths)

    def write_outputs(
        index: int, image: DecodedImage | None, problem: str, row: Row, map_: np.ndarray
    ) -> Row:
        path = paths[index]
        if image is None:
            row = dict.fromkeys([*row, "map", "overlay"], "")
        else:
            name = f"{index:05}_{slugify(path.stem)}"
            row |= _write_map_files(output_directory, name, image, map_)
        return {"path": str(path), **row, "problem": problem}

    for name in OUTPUT_DIRECTORIES:
        (output_directory / name).mkdir(exist_ok=True)
    with ThreadPoolExecutor(count_cpus()) as pool:
        # While the model runs on one batch, the pool reads the next and writes the previous one.
        pending_reads = pool.map(read_image, paths[start_index : start_index + batch_size])
        pending_writes: Iterator[Row] = iter(())
        for start in range(start_index, len(paths), batch_size):
            x, images, problems = zip(*pending_reads, strict=True)
            pending_reads = pool.map(read_image, paths[start + batch_size : start + 2 * batch_size])
            rows, maps = predict_and_explain(run, run.model, np.stack(x), batch_size)
            yield from pending_writes
            pending_writes = pool.map(
                write_outputs, itertools.count(start), images, problems, rows, maps
            )
        yield from pending_writes
