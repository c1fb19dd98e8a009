"""Data sets of table rows. A table is parsed once, and encoded for each split."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from dre_jax.core.errors import UserError, format_choices, lookup_choice
from dre_jax.data import names, units
from dre_jax.data.dataset import Dataset, hash_arrays
from dre_jax.data.source import Encoder, Source, StoredDataset
from dre_jax.data.tabular import columns, table_reader, values
from dre_jax.data.tabular.encoding import Column, Encoding
from dre_jax.data.tabular.schema import Roles, Schema, assign_roles, is_format_1
from dre_jax.data.tabular.values import Values

_MAX_AMBIGUOUS_VALUES = 20
_USUAL_DEVIATIONS = 4


class ParsedTable(NamedTuple):
    """The values of every row of a file, and a data set of the usable rows that has no inputs."""

    data: Dataset
    features: list[Values]
    target: Values
    content_digests: np.ndarray


def _parse_column(
    cells: pd.Series, is_categorical: bool, schema: Schema, fitted: Column | None, by_value: bool
) -> Values:
    """Parses a column, and checks it against the `fitted` encoding of a run, if there is one."""
    cells = values.mask_declared_values(cells, schema.missing_values)
    if is_categorical:
        return values.parse_categorical(cells, by_value=by_value)
    parsed = values.parse_numeric(cells)
    if "none" not in schema.missing_values:
        margin = _USUAL_DEVIATIONS * fitted.deviation if fitted else 0
        usual_range = (fitted.mean - margin, fitted.mean + margin) if fitted else None
        values.check_missing_codes(parsed, usual_range)
    if fitted is None:
        values.check_outliers(parsed)
    return parsed


def parse_features(
    frame: pd.DataFrame, schema: Schema, roles: Roles, stored: StoredDataset
) -> list[Values]:
    """Parses the feature columns of `frame`."""
    fitted = Encoding.from_json(stored["encoding"]).columns if stored else None
    return [
        _parse_column(
            table_reader.require_column(frame, name),
            name in roles.categorical,
            schema,
            fitted[index] if fitted else None,
            by_value=not is_format_1(stored),
        )
        for index, name in enumerate(roles.features)
    ]


def _is_classification(cells: pd.Series, schema: Schema) -> bool:
    if schema.task:
        return lookup_choice(
            "data.task", schema.task, {"classification": True, "regression": False}
        )
    if not values.is_mostly_numeric(values.mask_declared_values(cells, schema.missing_values)):
        return True
    parsed = _parse_column(cells, False, schema, None, by_value=True)
    distinct = np.unique(parsed.array[~parsed.is_missing])
    if len(distinct) > _MAX_AMBIGUOUS_VALUES or (distinct % 1).any():
        return False
    if len(distinct) > 2:
        raise UserError(
            f"The target {cells.name!r} has {len(distinct)} distinct integers, which could be "
            "classes or quantities. Set data.task to classification or regression."
        )
    return True


def _parse_target(frame: pd.DataFrame, schema: Schema, stored: StoredDataset) -> Values:
    cells = table_reader.require_column(frame, schema.target)
    fitted = Encoding.from_json(stored["encoding"]).target if stored else None
    is_categorical = fitted.categories is not None if fitted else _is_classification(cells, schema)
    if is_categorical and is_format_1(stored):
        cells = columns.normalize_labels(cells)
    target = _parse_column(cells, is_categorical, schema, fitted, by_value=not is_format_1(stored))
    if (class_count := len(target.categories or ())) > columns.MAX_CATEGORIES:
        raise UserError(
            f"The target {target.name!r} has {class_count:,} classes, over the limit of "
            f"{columns.MAX_CATEGORIES:,}. For a quantity, set data.task=regression."
        )
    return target


def _parse_domains(frame: pd.DataFrame, name: str, by_value: bool) -> Values:
    """Parses the domains, where only an empty cell is missing: `NA` may be North America."""
    if not name:
        return Values("domain", np.zeros(len(frame), np.int32), frame.index, ("all",))
    codes, distinct = pd.factorize(table_reader.to_text(table_reader.require_column(frame, name)))
    if by_value:
        distinct = pd.Index(
            columns.merge_trailing_periods(list(columns.strip_zero_decimals(distinct)))
        )
    mapping = np.full(len(distinct), -1, np.int32)
    mapping[distinct != ""], domain_names = names.encode_names(list(distinct[distinct != ""]))
    return Values(name, mapping[codes], frame.index, domain_names)


def _select_categories(column: Values, rows: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    """Returns the indices of `rows` into the categories that occur in them, and those."""
    is_present = np.bincount(column.array[rows]) > 0
    categories = tuple(
        name for name, flag in zip(column.categories or (), is_present, strict=False) if flag
    )
    return (np.cumsum(is_present, dtype=np.int32) - 1)[column.array[rows]], categories


def _read_annotations(frame: pd.DataFrame, schema: Schema, roles: Roles, data: Dataset) -> Dataset:
    """Returns `data` with its groups, declared splits and subgroups, and notes on the roles."""
    frame = frame if len(frame) == len(data) else frame.iloc[data.rows]
    # New data for a run needs neither its groups nor its splits.
    has_groups = roles.groups and all(
        table_reader.find_column(frame, n) is not None for n in roles.groups
    )
    split_cells = table_reader.find_column(frame, roles.split or "")
    notes = list(data.notes)
    if has_groups and not schema.group_column:
        notes.append(
            f"The column {roles.groups[0]!r} is an identifier, so it is not a feature, and rows "
            "that share it stay in one split (data.group_column)."
        )
    for reason in dict.fromkeys(roles.ignored.values()):
        ignored = format_choices(name for name in roles.ignored if roles.ignored[name] == reason)
        notes.append(f"These columns are not features, because each is {reason}: {ignored}.")
    subgroups, subgroup_names = columns.read_subgroups(frame, schema.subgroups)
    return dataclasses.replace(
        data,
        groups=columns.read_groups(frame, roles.groups) if has_groups else None,
        splits=None if split_cells is None else columns.read_splits(split_cells),
        subgroups=subgroups,
        subgroup_names=subgroup_names,
        notes=tuple(notes),
    )


def _read_format_1_groups(frame: pd.DataFrame, name: str, rows: np.ndarray) -> np.ndarray | None:
    if (cells := table_reader.find_column(frame, name)) is None:
        return None
    ids = table_reader.to_text(cells).iloc[rows]
    return np.where(ids == "", -1 - np.arange(len(ids)), pd.factorize(ids)[0])


def _refuse_read(rows: np.ndarray) -> np.ndarray:
    raise ValueError(f"A table must be encoded before its inputs are read, got rows={rows}.")


def parse_frame(
    frame: pd.DataFrame, schema: Schema, stored: StoredDataset, coordinates: Sequence[str] = ()
) -> ParsedTable:
    """Parses a table with the column roles of a `stored` run, or with newly assigned ones."""
    roles = Roles.restore(stored, schema) if stored else assign_roles(frame, schema, coordinates)
    target = _parse_target(frame, schema, stored)
    domains = _parse_domains(frame, schema.domain_column, by_value=not is_format_1(stored))
    rows = np.flatnonzero(~(target.is_missing | domains.is_missing))
    if not len(rows):
        raise UserError(f"No row has both a target ({schema.target!r}) and a domain.")
    features = parse_features(frame, schema, roles, stored)
    for column in features:
        if not stored and len(column.categories or ()) > columns.MAX_CATEGORIES:
            raise UserError(
                f"The column {column.name!r} has {len(column.categories or ()):,} categories, over "
                f"the limit of {columns.MAX_CATEGORIES:,}. If it is an id or free text, list the "
                "other columns in data.features."
            )
    labels, classes = (
        (target.array[rows], ()) if target.categories is None else _select_categories(target, rows)
    )
    domain_indices, domain_names = _select_categories(domains, rows)
    counts = {
        kind: int(column.is_missing.sum())
        for kind, column in (("target", target), ("domain", domains))
        if column.is_missing.any()
    }
    categories = {column.name: list(column.categories) for column in features if column.categories}
    description = {"roles": dataclasses.asdict(roles), "categories": categories}
    data = Dataset(
        rows,
        labels,
        domain_indices,
        classes,
        domain_names,
        _refuse_read,
        features=tuple(roles.features),
        notes=tuple(f"{n:,} rows have no {kind}, and were skipped." for kind, n in counts.items()),
        counts={f"rows_without_{kind}": count for kind, count in counts.items()},
        schema=stored.get("schema", {}) if stored else description,
    )
    data = _read_annotations(frame, schema, roles, data)
    if is_format_1(stored):
        data = dataclasses.replace(
            data, groups=_read_format_1_groups(frame, schema.group_column, rows)
        )
    positions = [values.parse_numeric(table_reader.require_column(frame, n)) for n in coordinates]
    # Cells without a target are inputs of their neighbors, so the fingerprint covers all rows.
    content = [column.to_comparable() for column in (*features, *positions)]
    content_digests = units.hash_columns(content)
    digests = content_digests.copy()
    content = content if len(rows) == len(frame) else [column[rows] for column in content]
    digests[rows] = units.separate_coincidences(digests[rows], content, data)
    annotations = [array for array in (data.domains, data.groups, data.splits) if array is not None]
    fingerprint = hash_arrays(content_digests, target.to_comparable(), *annotations)
    data = dataclasses.replace(data, digests=digests, fingerprint=fingerprint)
    return ParsedTable(data, features, target, content_digests)


def fit_encoding(table: ParsedTable, rows: np.ndarray) -> Encoding:
    """Fits the encoding on the training `rows`. The classes are those of the whole table."""
    target = Column.fit(table.target, table.data.rows if table.data.classes else rows)
    encoding = Encoding(tuple(Column.fit(column, rows) for column in table.features), target)
    if not encoding.features:
        raise UserError(
            f"The columns {format_choices(table.data.features)} are empty in the training rows."
        )
    return encoding


def describe_unseen_categories(column: Column, parsed: Values, rows: np.ndarray) -> str | None:
    """Returns a sentence on the categories of `rows` that `column` does not encode, if any."""
    if not (parsed.categories and column.categories):
        return None
    is_unseen = np.isnan(column.map_categories(parsed.categories))
    counts = np.bincount(parsed.array[rows] + 1, minlength=len(is_unseen) + 1)[1:] * is_unseen
    if not counts.any():
        return None
    unseen = format_choices(parsed.categories[index] for index in np.flatnonzero(counts))
    return (
        f"In {counts.sum():,} rows, the column {column.name!r} has values that the training rows "
        f"lack: {unseen}. Known values: {format_choices(column.categories)}."
    )


def _diagnose_columns(table: ParsedTable, encoding: Encoding, compact: np.ndarray) -> Iterator[str]:
    """Yields notes on columns that are empty in a domain or have unseen categories there."""
    data = table.data

    def count_by_domain(flags: np.ndarray) -> np.ndarray:
        return np.bincount(data.domains[flags[data.rows]], minlength=len(data.domain_names))

    def format_domains(flags: np.ndarray) -> str:
        return format_choices(data.domain_names[index] for index in np.flatnonzero(flags))

    sizes = np.bincount(data.domains)
    for column, parsed, encoded in zip(encoding.columns, table.features, compact.T, strict=True):
        is_missing = parsed.is_missing
        if not column.features:
            yield f"The column {column.name!r} has no training values, so it is not a feature."
        elif is_missing.any() and (is_empty := count_by_domain(is_missing) == sizes).any():
            domains = format_domains(is_empty)
            yield f"The column {column.name!r} is entirely missing in {domains}, and is imputed."
        if sentence := describe_unseen_categories(column, parsed, data.rows):
            domains = format_domains(count_by_domain(np.isnan(encoded) & ~is_missing))
            yield f"{sentence} They occur in {domains}, and count as missing."


def encode_table(table: ParsedTable, encoding: Encoding) -> tuple[Dataset, np.ndarray]:
    """Returns the data set with inputs, and the compact inputs of every row of the file."""
    data, classes, target = table.data, encoding.target.categories, encoding.target
    if classes is not None:
        target = dataclasses.replace(
            target, categories=tuple(map(columns.normalize_number, classes))
        )
        if np.isnan(mapping := target.map_categories(data.classes)).any():
            unknown = format_choices(np.array(data.classes)[np.isnan(mapping)])
            raise UserError(
                f"The model has no class {unknown}. Its classes: {format_choices(classes)}."
            )
    labels, compact = target.compact(table.target)[data.rows], encoding.compact(table.features)
    data = dataclasses.replace(
        data,
        labels=labels if classes is None else labels.astype(np.int32),
        classes=classes or (),
        read=lambda rows: encoding.expand(compact[rows]),
        features=encoding.features,
        target_scale=target.deviation,
        # Format 1 has no schema, and its fingerprint covers the encoded values.
        fingerprint=data.fingerprint if data.schema else hash_arrays(compact, labels, data.domains),
        notes=(*data.notes, *_diagnose_columns(table, encoding, compact)),
    )
    return data, compact


def make_encoder(table: ParsedTable, encode_fn: Callable[[Encoding], Source]) -> Encoder:
    """Returns the encoder that passes a fitted or a stored encoding to `encode_fn`."""
    return Encoder(
        lambda rows: encode_fn(fit_encoding(table, rows)),
        lambda stored: encode_fn(Encoding.from_json(stored)),
    )


def read_table(path: str | Path, schema: Schema, stored: StoredDataset = None) -> Source:
    """Reads CSV (plain or compressed), Excel or Parquet. The result has yet to be encoded."""
    options = schema.get_reader_options(stored)
    frame = table_reader.read_frame(Path(path).expanduser(), schema.required, **options)
    table = parse_frame(frame, schema, stored)

    def encode_rows(encoding: Encoding) -> Source:
        data = encode_table(table, encoding)[0]
        return Source(data, encoding, content_digests=table.content_digests)

    return Source(table.data, encoder=make_encoder(table, encode_rows))
