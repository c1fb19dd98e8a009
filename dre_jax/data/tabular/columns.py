"""Finds and reads the columns that annotate rows, in tables and manifests alike."""

import decimal
import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from dre_jax.core.errors import UserError, format_choices
from dre_jax.data import names
from dre_jax.data.tabular import table_reader

MAX_CATEGORIES = 1000
MAX_CODES = 20
"""A column with more distinct values than this may be an identifier, and not a set of codes."""

_ENTITIES = "patient|pat|pt|subject|subj|participant|burst|mrn|pid|ptid|usubjid"
# These words also name ordinary features, such as `group` for the arm of a trial.
_AMBIGUOUS_ENTITIES = (
    "group|person|individual|user|customer|client|animal|donor|speaker|student|case|lesion|"
    "sequence|seq|video|session|recording|slide|specimen|family|household"
)
_ID_SUFFIXES = "id|uid|uuid|no|nr|nbr|num|number|code|key|name|identifier"
_SPLIT_COLUMN_NAMES = ("split", "data split", "dataset split")


def _split_words(name: str) -> str:
    """Returns the lower-case words of a column name: `PatientID` becomes `patient id`."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).casefold()))


def normalize_number(text: str) -> str:
    """Returns the shortest decimal spelling of a number (`1.0` is `1`), and other text as it is."""
    number = text.replace("\N{MINUS SIGN}", "-")
    number = re.sub(r",(?=\d{1,2}$)", ".", number)
    if not re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?", number):
        return text
    return f"{decimal.Decimal(number).normalize() + 0:f}"


def normalize_labels(cells: pd.Series) -> pd.Series:
    """Converts cells to text in which equal numbers have one spelling."""
    codes, values = pd.factorize(table_reader.to_text(cells))
    spellings = np.array([normalize_number(value) for value in values], object)
    return pd.Series(spellings[codes], cells.index, "string", cells.name)


def merge_trailing_periods(spellings: Sequence[str]) -> list[str]:
    """Converts `north.` to `north` if both occur."""
    keys = set(map(names.canonicalize, spellings)) - {""}
    return [
        text[:-1] if text.endswith(".") and names.canonicalize(text[:-1]) in keys else text
        for text in spellings
    ]


def strip_zero_decimals(ids: pd.Index) -> pd.Index:
    """Converts `7.0` to `7`. Other spellings, such as `007` or `1.10`, are distinct ids."""
    return ids.str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True)


def encode_ids(cells: pd.Series) -> np.ndarray:
    """Returns an integer for each id, regardless of its case, or -1 for a missing one."""
    codes, values = pd.factorize(cells, use_na_sentinel=False)
    keys = pd.Series(
        strip_zero_decimals(pd.Index(table_reader.to_text(pd.Series(values))))
    ).str.lower()
    return pd.factorize(keys.mask(table_reader.is_missing(keys)))[0][codes]


def has_identifier_name(name: str) -> bool:
    """Returns whether `name` is like `id`, `record_id` or `PatientNumber`."""
    entities = f"{_ENTITIES}|{_AMBIGUOUS_ENTITIES}|record|sample|row|visit|study|image"
    pattern = rf"(.* )?(id|uid|uuid|guid|identifier)|id .*|(.* )?({entities}) ?({_ID_SUFFIXES})"
    return bool(re.fullmatch(pattern, _split_words(name)))


def is_identifier(cells: pd.Series) -> bool:
    """Returns whether the name and the values of a column are those of an identifier."""
    words = _split_words(str(cells.name))
    if re.fullmatch(rf"(.* )?({_ENTITIES}) ?({_ID_SUFFIXES})", words) or words == "id":
        min_count = 1
    elif re.fullmatch(rf"{_ENTITIES}|({_AMBIGUOUS_ENTITIES}) ?(id|uid|uuid)", words):
        min_count = 4
    elif has_identifier_name(str(cells.name)) or re.fullmatch(_AMBIGUOUS_ENTITIES, words):
        min_count = min(MAX_CODES, max(len(cells) // 5, 4))
    else:
        return False
    is_measurement = (table_reader.parse_numbers(cells[:1000]) % 1 > 0).any()
    return not is_measurement and encode_ids(cells).max() >= min_count


def find_group_column(frame: pd.DataFrame, excluded: Collection[str] = ()) -> str | None:
    """Returns the identifier column whose values repeat, such as a patient's or a burst's.

    Of nested identifiers, such as patient and visit, it is the outermost.

    Raises:
        UserError: If several identifiers repeat and none contains the others.
    """
    candidates = {}
    for name in map(str, frame):
        if name not in excluded and is_identifier(frame[name]):
            ids = encode_ids(frame[name])
            if ids.max() + 1 < np.count_nonzero(ids >= 0):
                candidates[name] = ids
    for name, outer in candidates.items():
        if all(
            pd.Series(outer[inner >= 0]).groupby(inner[inner >= 0]).nunique().max() == 1
            for inner in candidates.values()
            if inner is not outer
        ):
            return name
    if candidates:
        raise UserError(
            f"The columns {format_choices(candidates)} look like identifiers that repeat. Set "
            "data.group_column to the one whose rows must stay in one split, or to none."
        )
    return None


def read_groups(frame: pd.DataFrame, column_names: Sequence[str]) -> np.ndarray:
    """Returns a group id for each combination of the columns. A missing id is its own group."""
    groups, is_missing = np.zeros(len(frame), np.int64), np.zeros(len(frame), bool)
    for name in column_names:
        ids = encode_ids(table_reader.require_column(frame, name))
        groups, is_missing = pd.factorize(groups * len(frame) + ids)[0], is_missing | (ids < 0)
    return np.where(is_missing, -1 - np.arange(len(frame)), groups)


def find_split_column(frame: pd.DataFrame, excluded: Collection[str] = ()) -> str | None:
    """Returns the column that is named `split`, or that holds only the names of several splits."""
    candidates = [name for name in map(str, frame) if name not in excluded]
    for name in candidates:
        if _split_words(name) in _SPLIT_COLUMN_NAMES:
            return name

    def parse_split_names(cells: pd.Series) -> set[int | None]:
        return {names.parse_split_name(str(value)) for value in cells.unique() if value != ""}

    for name in candidates:
        if None not in parse_split_names(frame[name][:20]):
            indices = parse_split_names(frame[name])
            if None not in indices and 0 in indices and len(indices) > 1:
                return name
    return None


def read_splits(cells: pd.Series) -> np.ndarray:
    """Returns each cell's index into `SPLIT_NAMES`, or -1 if it is missing."""
    codes, values = pd.factorize(table_reader.to_text(cells))
    indices = [
        -1 if value.lower() in table_reader.MISSING else names.parse_split_name(value)
        for value in values
    ]
    if None in indices:
        code = indices.index(None)
        raise UserError(
            f"Row {cells.index[codes == code][0]}, column {cells.name!r}: a split must be train, "
            f"val or test, got {values[code]!r}. If the column is no split, set "
            "data.split_column=none."
        )
    return np.array(indices, np.int8)[codes]


def read_subgroups(
    frame: pd.DataFrame, column_names: Sequence[str]
) -> tuple[np.ndarray | None, tuple[str, ...]]:
    """Returns each row's index into the sorted subgroup names, such as `sex=f, ward=3`."""
    if not column_names:
        return None, ()
    subgroups, subgroup_names = np.zeros(len(frame), np.int64), [""]
    for cells in (table_reader.require_column(frame, name) for name in column_names):
        codes, values = pd.factorize(table_reader.to_text(cells))
        indices, spellings = names.encode_names(
            [
                "missing" if v.lower() in table_reader.MISSING else normalize_number(v)
                for v in values
            ]
        )
        pairs, subgroups = np.unique(
            subgroups * len(spellings) + indices[codes], return_inverse=True
        )
        if len(pairs) > MAX_CATEGORIES:
            raise UserError(
                f"data.subgroups must define at most {MAX_CATEGORIES:,} subgroups, got "
                f"{len(pairs):,} with the column {cells.name!r}."
            )
        subgroup_names = [
            f"{subgroup_names[outer]}, {cells.name}={spellings[inner]}".removeprefix(", ")
            for outer, inner in zip(*np.divmod(pairs, len(spellings)), strict=True)
        ]
    return subgroups.astype(np.int32), tuple(subgroup_names)
