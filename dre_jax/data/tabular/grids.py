"""Data sets of grid cells. Each example is the patch around one cell, extracted on demand."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dre_jax.augmentation import host_crop
from dre_jax.core.errors import UserError
from dre_jax.data.dataset import Augmentation, Dataset, Reader, TrainingReader, hash_arrays
from dre_jax.data.source import Source, StoredDataset
from dre_jax.data.tabular import table_reader, tables
from dre_jax.data.tabular.encoding import Encoding
from dre_jax.data.tabular.schema import Schema, is_format_1

MAX_CELLS = 250_000_000
"""The size limit of the raster that the coordinates imply, including empty cells."""

PATCH_SIZE = 16
_RASTER_SUFFIXES = (".nc", ".nc4", ".tif", ".tiff")


class Raster(NamedTuple):
    """Maps table rows to cells. `table_rows` is the inverse, with -1 for empty cells."""

    table_rows: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    origin: tuple[float, float]
    cell: tuple[float, float]

    def get_patch_rows(
        self, centers: np.ndarray, uniform_samples: np.ndarray | None = None
    ) -> np.ndarray:
        """Returns the table rows `[N, 16, 16]` around `centers`, flipped by `uniform_samples`."""
        row_offsets, column_offsets = host_crop.compute_patch_offsets(PATCH_SIZE, uniform_samples)
        return self.table_rows[
            self.rows[centers, None, None] + row_offsets,
            self.columns[centers, None, None] + column_offsets,
        ]

    def coordinates(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the east and north coordinates of `cells`, in the table's units."""
        east, north = self.columns[cells] - PATCH_SIZE // 2, self.rows[cells] - PATCH_SIZE // 2
        return self.origin[0] + self.cell[0] * east, self.origin[1] + self.cell[1] * north


def _compute_cell_indices(cells: pd.Series) -> tuple[np.ndarray, float, float]:
    """Returns the cell indices of possibly rounded coordinates, their origin and their spacing."""
    values = table_reader.to_numbers(cells)
    if np.isnan(values).any():
        raise UserError(f"Row {cells.index[np.isnan(values)][0]} has no {cells.name}.")
    unique_values, inverse = np.unique(values, return_inverse=True)
    gaps = np.diff(unique_values)
    significant_gaps = gaps[gaps > 1e-7 * np.abs(unique_values).max()]  # Excludes rounding errors.
    step = (
        significant_gaps[significant_gaps < 1.5 * significant_gaps.min()].mean()
        if len(significant_gaps)
        else 1.0
    )
    steps = np.round(gaps / step)
    if (np.abs(gaps / step - steps) > 0.25).any():
        raise UserError(
            f"The coordinate {cells.name!r} is not on a regular grid: its gaps are not multiples "
            f"of {step:g}."
        )
    return np.append(0, np.cumsum(steps))[inverse], unique_values[0], step


def make_raster(frame: pd.DataFrame, coordinates: Sequence[str]) -> Raster:
    """Assigns each row of `frame` to a cell, from the east and north columns `coordinates`."""
    if len(coordinates) != 2:
        raise UserError(
            "data.coordinates must name two columns, east then north, such as lon,lat, "
            f"got {list(coordinates)}."
        )
    (columns, west, width), (rows, south, height) = (
        _compute_cell_indices(table_reader.require_column(frame, name)) for name in coordinates
    )
    if (rows.max() + 1) * (columns.max() + 1) > MAX_CELLS:
        raise UserError(
            f"The coordinates imply a raster of {rows.max() + 1:,.0f} x {columns.max() + 1:,.0f} "
            f"cells, over the limit of {MAX_CELLS:,}. Check that they lie on a regular grid."
        )
    rows, columns = (indices.astype(np.int32) + PATCH_SIZE // 2 for indices in (rows, columns))
    index = np.full(
        (rows.max() + PATCH_SIZE // 2 + 1, columns.max() + PATCH_SIZE // 2 + 1), -1, np.int32
    )
    index[rows, columns] = np.arange(len(frame))
    if len(overwritten := np.flatnonzero(index[rows, columns] != np.arange(len(frame)))):
        raise UserError(f"Row {frame.index[overwritten[0]]} and a later row are the same cell.")
    return Raster(index, rows, columns, (west, south), (width, height))


def make_patch_reader(
    raster: Raster, encoding: Encoding, compact: np.ndarray
) -> tuple[Reader, np.ndarray]:
    """Returns a reader of patches, and the per-row inputs that it gathers them from.

    The last channel is a validity mask: 0 for empty cells and where every predictor is missing.
    """
    is_valid = ~np.isnan(compact).all(-1, keepdims=True)
    # The padding row of zeros is the input of empty cells, whose table row is -1.
    cells = np.pad(np.hstack([encoding.expand(compact), is_valid]), ((0, 1), (0, 0)))
    return lambda rows: cells.take(raster.get_patch_rows(rows), 0), cells


def read_cells(
    path: Path, required: Sequence[str], coordinates: Sequence[str], **options: Any
) -> pd.DataFrame:
    """Reads one row per cell from a table, the variables of a NetCDF or the bands of a GeoTIFF."""
    if path.suffix.lower() not in _RASTER_SUFFIXES or not path.is_file():
        return table_reader.read_frame(path, [*required, *coordinates], **options)
    try:
        import rioxarray
        import xarray
    except ImportError as error:
        raise UserError(f"Reading {path} requires the `grids` extra of dre-jax.") from error
    variables: Any
    try:
        if path.suffix.lower().startswith(".nc"):
            variables = xarray.open_dataset(path, engine="netcdf4", decode_coords="all")
        else:
            variables = rioxarray.open_rasterio(path, mask_and_scale=True, band_as_variable=True)
            band_names = {
                name: band.attrs.get("long_name", name) for name, band in variables.items()
            }
            variables = variables.rename(
                {**band_names, **dict(zip("xy", coordinates, strict=False))}
            )
    except (OSError, ValueError) as error:
        raise UserError(f"{path} cannot be read as a raster: {error}") from error
    with variables:
        variables = variables.squeeze(drop=True).reset_coords(drop=True)
        if (
            len(variables.sizes) != 2
            or np.prod(list(variables.sizes.values()), dtype=float) > MAX_CELLS
        ):
            raise UserError(
                f"{path} must have two dimensions and at most {MAX_CELLS:,} cells, "
                f"got {dict(variables.sizes)}."
            )
        return table_reader.clean_frame(
            variables.to_dataframe().dropna(how="all").reset_index(), path
        )


def _make_flip_augmentation(raster: Raster, cells: np.ndarray) -> Augmentation:
    """Creates the random flips of patches, whose targets are dense: one value per cell."""

    def make_reader(train: Dataset) -> TrainingReader:
        # Only training cells have a target, so no patch leaks a validation or test target.
        targets = np.full(len(cells), np.nan, np.float32)
        targets[train.rows] = train.labels

        def read_patches(
            indices: np.ndarray, uniform_samples: np.ndarray
        ) -> tuple[np.ndarray, np.ndarray]:
            patch_rows = raster.get_patch_rows(train.rows[indices], uniform_samples)
            return cells.take(patch_rows, 0), targets[patch_rows]

        return read_patches

    def flip_masks(masks: np.ndarray, rows: np.ndarray, uniform_samples: np.ndarray) -> np.ndarray:
        del rows
        return host_crop.flip_patch_masks(masks, uniform_samples)

    return Augmentation(make_reader, flip_masks)


def read_grid(
    path: str | Path,
    schema: Schema,
    stored: StoredDataset = None,
    *,
    coordinates: Sequence[str] = ("lon", "lat"),
) -> Source:
    """Reads a table of cells for regression. Cells without a target are still used as neighbors."""
    if schema.task not in ("", "regression"):
        raise UserError(
            f"data.task must be regression for a grid, got {schema.task!r}. To classify cells, "
            "use the config `table`."
        )
    options = schema.get_reader_options(stored)
    frame = read_cells(Path(path).expanduser(), schema.required, coordinates, **options)
    raster = make_raster(frame, coordinates)
    table = tables.parse_frame(frame, schema._replace(task="regression"), stored, coordinates)
    has_predictor = np.any([~column.is_missing for column in table.features], 0)

    def skip_empty_cells(data: Dataset, has_predictor: np.ndarray) -> Dataset:
        notes = data.notes
        if skipped_count := np.sum(~has_predictor[data.rows]):
            notes += (f"{skipped_count:,} cells have no predictor, and were skipped.",)
        return dataclasses.replace(data[has_predictor[data.rows]], notes=notes)

    def encode_cells(encoding: Encoding) -> Source:
        data, compact = tables.encode_table(table, encoding)
        read, cells = make_patch_reader(raster, encoding, compact)
        data = dataclasses.replace(
            skip_empty_cells(data, cells[:, -1] > 0 if is_format_1(stored) else has_predictor),
            read=read,
            augmented=_make_flip_augmentation(raster, cells),
            fingerprint=data.fingerprint + hash_arrays(raster.rows, raster.columns),
        )
        return Source(data, encoding, raster, content_digests=table.content_digests)

    encoder = tables.make_encoder(table, encode_cells)
    return Source(skip_empty_cells(table.data, has_predictor), raster=raster, encoder=encoder)
