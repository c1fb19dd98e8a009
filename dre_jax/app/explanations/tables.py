"""Explains the rows of tables and the cells of grids."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dre_jax import inference
from dre_jax.app.config import split_comma_list
from dre_jax.app.console import log_progress
from dre_jax.app.explanations.predictions import Row, predict_and_explain
from dre_jax.app.runs import Run, unstandardize_model
from dre_jax.app.sources import get_reader_settings
from dre_jax.app.stages.registry import list_stages
from dre_jax.core.errors import UserError
from dre_jax.data.tabular import grids, table_reader, tables
from dre_jax.data.tabular.encoding import Column
from dre_jax.data.tabular.schema import Roles, Schema
from dre_jax.data.tabular.values import Values

_CHUNK_ROWS = 8192


def _check_categories(run: Run, path: Path, column: Column, values: Values) -> None:
    """Logs unseen categories, or raises a `UserError` if the run's table lacks most values."""
    sentence = tables.describe_unseen_categories(column, values, np.arange(len(values.array)))
    if not sentence:
        return
    categories = run.dataset.get("schema", {}).get("categories", {}).get(column.name)
    indices = Column(column.name, categories=categories or column.categories).compact(values)
    if np.isnan(indices[~values.is_missing]).mean() > 0.5:
        raise UserError(
            f"{path}: {sentence} Use those, or list the new ones in data.missing_values."
        )
    log_progress(f"Note: {path}: {sentence} The new ones count as missing.")


def explain_table(run: Run, path: Path) -> Iterator[Row]:
    """Yields the prediction and one attribution per feature for each row of a file."""
    encoding, model = run.encoding, unstandardize_model(run)
    assert encoding is not None
    schema = Schema.from_settings(get_reader_settings(run.config))
    roles, options = Roles.restore(run.dataset, schema), schema.get_reader_options(run.dataset)
    coordinate_columns = split_comma_list(run.config.data.get("coordinates", ""))
    frame = grids.read_cells(path, roles.features, coordinate_columns, **options)
    features = tables.parse_features(frame, schema, roles, run.dataset)
    for column, values in zip(encoding.columns, features, strict=True):
        _check_categories(run, path, column, values)
    if coordinate_columns:
        raster = grids.make_raster(frame, coordinate_columns)
        read_inputs, _ = grids.make_patch_reader(raster, encoding, encoding.compact(features))
    else:
        read_inputs = encoding.expand(encoding.compact(features)).__getitem__
    coordinates = {
        name: table_reader.to_numbers(table_reader.require_column(frame, name))
        for name in coordinate_columns
    }
    map_name = list_stages(run.config)[-1].map_name
    map_columns = [f"{map_name}({feature})" for feature in encoding.features]
    for start in range(0, len(frame), _CHUNK_ROWS):
        indices = np.arange(start, min(start + _CHUNK_ROWS, len(frame)))
        batch_size = inference.choose_batch_size(run.dataset["example_shape"], len(indices))
        predictions, maps = predict_and_explain(run, model, read_inputs(indices), batch_size)
        maps = maps.sum((1, 2)) if coordinates else maps
        for index, prediction, values in zip(indices.tolist(), predictions, maps, strict=True):
            yield {
                "file": str(path),
                "row": frame.index[index],
                **{name: column[index] for name, column in coordinates.items()},
                **prediction,
                **dict(zip(map_columns, values, strict=False)),  # Without a grid's land channel.
            }
