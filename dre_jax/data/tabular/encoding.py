"""Encodes the parsed columns of a table as model inputs, with statistics of the training rows."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from dre_jax.core.errors import UserError
from dre_jax.data import names
from dre_jax.data.tabular.values import Values, check_magnitudes

_MAX_DEVIATIONS = 1e15


@dataclasses.dataclass(frozen=True)
class Column:
    """The encoding of one column: standardized if numeric, one-hot if categorical.

    A missing number is imputed with the mean. A missing or unseen category is all zeros. A column
    with no value in the training rows has no categories, and so no feature.
    """

    name: str
    mean: float = 0.0
    deviation: float = 1.0
    categories: tuple[str, ...] | None = None
    unit: str = ""

    @classmethod
    def fit(cls, values: Values, rows: np.ndarray) -> Self:
        observed = values.array[rows[~values.is_missing[rows]]]
        if not len(observed):
            return cls(values.name, categories=())
        if values.categories is not None:
            indices = np.flatnonzero(np.bincount(observed))
            return cls(values.name, categories=tuple(values.categories[index] for index in indices))
        deviation = float(observed.std()) if np.ptp(observed) else 1.0
        return cls(values.name, float(observed.mean()), deviation, unit=values.unit)

    @property
    def features(self) -> tuple[str, ...]:
        if self.categories is None:
            return (self.name,)
        return tuple(f"{self.name}={category}" for category in self.categories)

    def map_categories(self, categories: Sequence[str]) -> np.ndarray:
        """Returns the index of each of `categories` in this encoding, or NaN if it is unseen."""
        indices = {names.canonicalize(name): i for i, name in enumerate(self.categories or ())}
        return np.array(
            [indices.get(names.canonicalize(c), np.nan) for c in categories], np.float32
        )

    def compact(self, values: Values) -> np.ndarray:
        """Returns each standardized value or category index; NaN if it is missing or unseen."""
        if values.categories is not None:
            return self.map_categories([*values.categories, ""])[values.array]
        if self.categories is not None:
            return np.full(len(values.array), np.nan, np.float32)
        if self.unit and values.unit and self.unit.lower() != values.unit.lower():
            raise UserError(
                f"The column {self.name!r} must have the unit {self.unit}, got {values.unit}."
            )
        standardized = (values.array - self.mean) / self.deviation
        check_magnitudes(values, np.abs(standardized), _MAX_DEVIATIONS)
        return standardized.astype(np.float32)


@dataclasses.dataclass(frozen=True)
class Encoding:
    """The encodings of the predictors and the target. A run stores them, to encode new tables."""

    columns: tuple[Column, ...]
    target: Column

    @property
    def features(self) -> tuple[str, ...]:
        return tuple(feature for column in self.columns for feature in column.features)

    def compact(self, features: Sequence[Values]) -> np.ndarray:
        """Returns `[rows, columns]` values, which `expand` one-hot encodes batch by batch."""
        compact = np.empty((len(features[0].array), len(self.columns)), np.float32)
        for index, (column, values) in enumerate(zip(self.columns, features, strict=True)):
            compact[:, index] = column.compact(values)
        return compact

    def expand(self, compact: np.ndarray) -> np.ndarray:
        """Converts the result of `compact` to model inputs `[..., features]`."""
        if all(column.categories is None for column in self.columns):
            return np.nan_to_num(compact)
        parts = [
            np.nan_to_num(values)
            if column.categories is None
            else values == np.arange(len(column.categories))
            for column, values in zip(
                self.columns, np.split(compact, len(self.columns), -1), strict=True
            )
        ]
        return np.concatenate(parts, -1, dtype=np.float32)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        def parse_column(fields: Mapping[str, Any]) -> Column:
            categories = fields["categories"]
            return Column(
                **{**fields, "categories": None if categories is None else tuple(categories)}
            )

        return cls(tuple(map(parse_column, stored["columns"])), parse_column(stored["target"]))
