"""The data kinds `table` and `grid`. Their readers import pandas only when they are called."""

from dre_jax.data.source import DataKindSpec, Settings, Source, StoredDataset
from dre_jax.data.tabular.formats import FIRST_SHEET

_LIST_SETTINGS = ("features", "categorical", "subgroups", "missing_values", "sheets")
_TABLE_SETTINGS = dict.fromkeys(
    ("target", "domain_column", "group_column", "split_column", "task", *_LIST_SETTINGS), ""
)
_FORMAT_1_SETTINGS = {"split_column": "none", "missing_values": "none", "sheets": FIRST_SHEET}


def _read_table(settings: Settings, stored: StoredDataset) -> Source:
    from dre_jax.data.tabular.schema import Schema
    from dre_jax.data.tabular.tables import read_table

    return read_table(settings["root"], Schema.from_settings(settings), stored)


def _read_grid(settings: Settings, stored: StoredDataset) -> Source:
    from dre_jax.data.tabular.grids import read_grid
    from dre_jax.data.tabular.schema import Schema

    schema = Schema.from_settings(settings)
    return read_grid(settings["root"], schema, stored, coordinates=settings["coordinates"])


TABLE_KIND = DataKindSpec(
    _read_table, _TABLE_SETTINGS, _LIST_SETTINGS, format_1_settings=_FORMAT_1_SETTINGS
)
GRID_KIND = DataKindSpec(
    _read_grid,
    {**_TABLE_SETTINGS, "coordinates": "lon,lat"},
    (*_LIST_SETTINGS, "coordinates"),
    format_1_settings=_FORMAT_1_SETTINGS,
)
