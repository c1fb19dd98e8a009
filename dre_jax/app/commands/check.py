"""The `check` command: summarizes the data and reports its problems before training."""

import argparse

import numpy as np
from ml_collections import ConfigDict
from tabulate import tabulate

from dre_jax.app import builders, diagnostics, sources
from dre_jax.app.config_request import ConfigRequest
from dre_jax.app.console import print_result
from dre_jax.core.errors import UserError, format_choices
from dre_jax.data.dataset import Dataset
from dre_jax.data.source import Source
from dre_jax.data.splits import Splits
from dre_jax.evaluation.diagnostics.pairs import estimate_paired_fraction
from dre_jax.evaluation.diagnostics.splits import (
    PART_NAMES,
    concatenate_splits,
    find_digests,
    find_repeated,
)

_MAX_TABLE_COLUMNS, _MAX_TABLE_ROWS = 14, 50
_MAX_LISTED_DUPLICATES, _MAX_LISTED_OCCURRENCES = 20, 4


def _format_domain_table(source: Source) -> list[str]:
    """Formats each domain's class counts, or the mean and standard deviation of its targets."""
    data = source.data
    rows, warnings = [], []
    for index, name in enumerate(data.domain_names[:_MAX_TABLE_ROWS]):
        labels = data.labels[data.domains == index]
        if data.classes:
            counts = np.bincount(labels, minlength=len(data.classes))
            rows.append([name, len(labels), *counts[:_MAX_TABLE_ROWS]])
            if missing := [data.classes[label] for label in np.flatnonzero(counts == 0)]:
                warnings.append(f"Classes missing from {name}: {format_choices(missing)}.")
        elif len(labels):
            target_mean = source.encoding.target.mean if source.encoding else 0
            targets = target_mean + data.target_scale * labels
            rows.append([name, len(labels), f"{targets.mean():.4g}", f"{targets.std():.4g}"])
    for kind, names in (("domains", data.domain_names), ("classes", data.classes)):
        if len(names) > _MAX_TABLE_ROWS:
            warnings.append(f"The table has the first {_MAX_TABLE_ROWS} of {len(names):,} {kind}.")
    columns = data.classes[:_MAX_TABLE_ROWS] or ("target mean", "target std")
    table: list = [["domain", "examples", *columns], *rows]
    if len(table[0]) > max(_MAX_TABLE_COLUMNS, len(table)):
        table = list(zip(*table, strict=True))
    return [tabulate(table, "firstrow", disable_numparse=True), *warnings]


def _format_columns(source: Source) -> list[str]:
    if source.encoding is None:
        return []
    lines = [
        f"{column.name}: numeric, mean {column.mean:.5g}, std {column.deviation:.5g}"
        if column.categories is None
        else f"{column.name}: {format_choices(column.categories, 8)}"
        for column in source.encoding.columns
    ]
    return [*lines, ""]


def _format_split_sizes(splits: Splits, test_domain: str | None) -> str:
    sizes = [f"{len(splits.train):,} to train", f"{len(splits.validation):,} to validate"]
    if splits.in_domain is not splits.validation:
        sizes.append(f"{len(splits.in_domain):,} to test in domain")
    if splits.out_of_domain:
        sizes.append(f"{len(splits.out_of_domain):,} held out in {test_domain}")
    return f"Split: {', '.join(sizes)}."


def _format_duplicates(data: Dataset, splits: Splits) -> list[str]:
    if (digests := find_digests(data)) is None:
        return []
    part_names, examples = (*PART_NAMES, "left out"), concatenate_splits(splits)
    parts_by_row = np.full(data.rows.max() + 1, len(PART_NAMES))
    parts_by_row[examples.data.rows] = examples.parts
    parts = parts_by_row[data.rows]
    repeated = find_repeated(digests)
    distinct, copies = np.unique_inverse(digests[repeated])

    def count_spanning(attribute: np.ndarray, is_counted: np.ndarray | slice) -> int:
        """Counts the sets of copies that have several values of `attribute`."""
        sets, values = copies[is_counted], attribute[repeated][is_counted]
        one_value = np.zeros(len(distinct), attribute.dtype)
        one_value[sets] = values
        return len(np.unique(sets[values != one_value[sets]]))

    cross_split_count = count_spanning(parts, parts[repeated] < len(PART_NAMES))
    cross_domain_count = count_spanning(data.domains, slice(None))
    lines = [
        f"Duplicates: {len(distinct):,} {'images' if data.has_images else 'rows'} occur more than "
        f"once; {cross_split_count:,} across splits, {cross_domain_count:,} across "
        "domains."
    ]
    for number in range(min(len(distinct), _MAX_LISTED_DUPLICATES)):
        indices = repeated[copies == number][:_MAX_LISTED_OCCURRENCES]
        lines.append("  " + " = ".join(f"{data.name(i)} ({part_names[parts[i]]})" for i in indices))
    return lines


def _format_paired_fraction(train: Dataset, section: ConfigDict) -> str:
    per_domain, options = section.batch_per_domain, (section.balance, section.domains_per_batch)
    fraction = estimate_paired_fraction(train, per_domain, False, *options)
    line = f"DRE can pair {fraction:.0%} of a batch with data.batch_per_domain={per_domain}"
    if not train.classes:
        return f"{line}."
    matched_fraction = estimate_paired_fraction(train, per_domain, True, *options)
    return f"{line}, or {matched_fraction:.0%} with data.match_labels=true."


def _diagnose_model(config: ConfigDict, source: Source, splits: Splits) -> list[str]:
    """Traces the model without its weights. Only `model.name=auto` reads their architecture."""
    try:
        architecture = (
            builders.resolve_architecture(config) if config.model.name == "auto" else None
        )
        model, variables = builders.make_model(
            config, source.describe(), architecture, load_weights=False
        )
    except UserError as error:  # The data can be checked before a model is available.
        return [f"The model was not checked. {error}"]
    return diagnostics.diagnose_model(config, model, variables, splits.in_domain)


def describe_data(config: ConfigDict) -> str:
    """Returns a summary of the config's data: counts, columns, splits, duplicates and warnings."""
    source, splits = sources.split_source(config, sources.parse_source(config))
    data = source.data
    notes = diagnostics.diagnose_data(config, splits) + _diagnose_model(config, source, splits)
    lines = [
        f"{len(data):,} examples of shape {data.example_shape}.",
        "",
        *_format_domain_table(source),
        "",
        *_format_columns(source),
        _format_split_sizes(splits, sources.get_test_domain(config, data)),
        _format_paired_fraction(splits.train, config.data),
        *_format_duplicates(data, splits),
        *(f"Note: {note}" for note in notes),
    ]
    return "\n".join(lines)


def run_command(flags: argparse.Namespace) -> int:
    print_result(describe_data(ConfigRequest.parse(flags.config, flags.overrides).resolve()))
    return 0
