"""Aggregates the results of a sweep over trials, seeds and held-out domains into tables."""

import collections
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dre_jax.metrics.registry import METRICS
from dre_jax.report import published, table_formats
from dre_jax.report.records import SPLIT_TITLES, Results, Table, format_group_name, get_test_scores

_SELECTION_NOTES = {
    "validation": "Selection: training-domain validation, for checkpoints and for trials.",
    "oracle": (
        "Selection: ORACLE. Trials were selected on the scored test data, which biases scores. "
        "This is not DomainBed's oracle, which selects on a separate part of the test domain."
    ),
}
_PERCENT = 100
_MAX_GROUP_ROWS = 60


class SweepRecord(NamedTuple):
    """A planned run. Its `results` are `None` until it has finished."""

    method: str
    domain: str
    seed: int
    settings: Mapping[str, Any]
    results: Results | None


class _Column(NamedTuple):
    """A metric's name in results, its heading, and the factor applied to its values."""

    name: str
    heading: str
    scale: float


def select_trials(records: Sequence[SweepRecord], selection: str) -> list[SweepRecord]:
    """Selects the best trial of each method, domain and seed.

    Args:
        records: Every trial of the sweep.
        selection: `"validation"` compares validation scores, and `"oracle"` test scores.

    Returns:
        The best trials. Where a trial is unfinished, it is returned instead.
    """

    def score_trial(record: SweepRecord) -> float:
        if record.results is None:
            return np.inf
        if selection == "oracle":
            scores, prefix = get_test_scores(record.results), ""
        else:
            scores, prefix = record.results.get("selected", {}), "validation_"
        task_score = scores.get(f"{prefix}accuracy", -scores.get(f"{prefix}mae", 0))
        return scores.get("selection_score", task_score)  # Set by `train.selection_metric`.

    trials_by_job = collections.defaultdict(list)
    for record in records:
        trials_by_job[record.method, record.domain, record.seed].append(record)
    return [max(trials, key=score_trial) for trials in trials_by_job.values()]


def _format_cell(values: np.ndarray, scale: float) -> str:
    """Formats the mean and standard error over seeds. NaN in `values` is a missing seed."""
    present = scale * values[~np.isnan(values)]
    if not len(present):
        return table_formats.MISSING_CELL
    mean = present.mean()
    digits = 1 if scale == _PERCENT else max(0, 2 - int(np.floor(np.log10(abs(mean) or 1))))
    cell = f"{mean:.{digits}f}"
    if len(present) > 1:
        standard_error = present.std(ddof=1) / np.sqrt(len(present))
        cell += f"{table_formats.ERROR_SEPARATOR}{standard_error:.{digits}f}"
    if len(present) < len(values):
        cell += table_formats.INCOMPLETE_MARKER
    return cell


class _SelectedRuns:
    """The selected records, indexed by method, seed and domain."""

    def __init__(self, records: Sequence[SweepRecord]) -> None:
        self.records = records
        self.methods = list(dict.fromkeys(record.method for record in records))
        self.domains = list(dict.fromkeys(record.domain for record in records))

    def collect_values(self, method: str, read: Callable[[Results], float | None]) -> np.ndarray:
        """Returns `read(results)` as `[seeds, domains]`, with NaN for a missing run or value."""
        records = [record for record in self.records if record.method == method]
        seeds = sorted({record.seed for record in records})
        values = np.full((len(seeds), len(self.domains)), np.nan)
        for record in records:
            if record.results and (value := read(record.results)) is not None:
                values[seeds.index(record.seed), self.domains.index(record.domain)] = value
        return values

    def collect_metric(self, method: str, name: str, section: str | None = None) -> np.ndarray:
        """Returns a metric of `results[section]`, by default of the test scores."""

        def read_metric(results: Results) -> float | None:
            scores = get_test_scores(results) if section is None else results[section] or {}
            return scores.get(name)

        return self.collect_values(method, read_metric)

    def format_mean(self, method: str, column: _Column, section: str | None = None) -> str:
        """Formats a metric's mean over held-out domains."""
        return _format_cell(self.collect_metric(method, column.name, section).mean(1), column.scale)

    def has_metric(self, name: str) -> bool:
        return any(run.results and name in get_test_scores(run.results) for run in self.records)


def _make_metric_columns(runs: _SelectedRuns) -> list[_Column]:
    return [
        _Column(name, f"{metric.heading} (%)", _PERCENT)
        if metric.is_percentage
        else _Column(name, metric.heading, 1)
        for name, metric in METRICS.items()
        if metric.in_sweep_tables and runs.has_metric(name)
    ]


def _make_relative_columns(runs: _SelectedRuns) -> list[_Column]:
    erm_dec = runs.collect_metric("erm", "dec").mean(1)
    if np.nansum(erm_dec) > 0:
        return [_Column("dec", "DEC relative to ERM ↓", 1 / np.nanmean(erm_dec))]
    return []


def _make_published_rows(kind: str, domains: Sequence[str]) -> list[list[str]]:
    rows = []
    for method, accuracies in published.ACCURACY.get(kind, {}).items():
        by_domain = dict(zip(published.DOMAINS[kind], accuracies, strict=True))
        if set(domains) <= set(by_domain):
            values = [by_domain[domain] for domain in domains]
            cells = [f"{value:.1f}" for value in [*values, np.mean(values)]]
            rows.append([f"{method} (published, ResNet-50)", *cells])
    return rows


def _make_overview_table(runs: _SelectedRuns, columns: Sequence[_Column], selection: str) -> Table:
    header = ["method", *(column.heading for column in columns)]
    rows = [
        [method, *(runs.format_mean(method, column) for column in columns)]
        for method in runs.methods
    ]
    note = f"{_SELECTION_NOTES[selection]} {table_formats.CELL_LEGEND}"
    return Table("Mean over held-out domains", header, rows, note)


def _make_domain_table(runs: _SelectedRuns, column: _Column, kind: str) -> Table:
    rows = []
    for method in runs.methods:
        by_domain = runs.collect_metric(method, column.name).T
        cells = [_format_cell(values, column.scale) for values in by_domain]
        rows.append([method, *cells, runs.format_mean(method, column)])
    if column.name == "accuracy":
        rows += _make_published_rows(kind, runs.domains)
    return Table(column.heading, ["method", *runs.domains, "mean"], rows)


def _make_drop_table(runs: _SelectedRuns, columns: Sequence[_Column]) -> Table:
    sections = (*SPLIT_TITLES, "drop")
    rows = [
        [method, column.heading, *(runs.format_mean(method, column, key) for key in sections)]
        for method in runs.methods
        for column in columns
    ]
    header = ["method", "metric", "in", "out", "in minus out"]
    return Table("In and out of domain", header, rows, label_columns=2)


def _read_group_scores(results: Results) -> dict[str, Results]:
    """Returns the test scores of each group or, for regression, each domain and subgroup."""
    scores = get_test_scores(results)
    if "groups" in scores:
        return {format_group_name(group): group for group in scores["groups"]}
    subgroups = {f"subgroup {name}": entry for name, entry in scores.get("subgroups", {}).items()}
    return scores.get("domains", {}) | subgroups


def _make_group_tables(runs: _SelectedRuns, column: _Column) -> list[Table]:
    """Tabulates `column` with a row for each held-out domain and group, or for the worst ones."""
    entries = collections.defaultdict(list)
    for record in runs.records:
        for group, entry in _read_group_scores(record.results).items() if record.results else ():
            entries[record.domain, group].append((record.method, entry))
    if len(entries) <= len(runs.domains):
        return []
    seed_counts = collections.Counter((record.method, record.domain) for record in runs.records)
    sign = 1 if METRICS[column.name].higher_is_better else -1

    def format_row(domain: str, group: str) -> list[str]:
        cells = []
        for method in runs.methods:
            values = [e.get(column.name, np.nan) for m, e in entries[domain, group] if m == method]
            values += [np.nan] * (seed_counts[method, domain] - len(values))
            cells.append(_format_cell(np.array(values), column.scale))
        count = np.mean([entry["count"] for _, entry in entries[domain, group]])
        return [domain, group, f"{count:.0f}", *cells]

    def compute_mean(key: tuple[str, str]) -> float:
        return sign * np.mean([entry.get(column.name, np.nan) for _, entry in entries[key]])

    rows = [format_row(*key) for key in sorted(sorted(entries, key=compute_mean)[:_MAX_GROUP_ROWS])]
    note = f"The worst {_MAX_GROUP_ROWS} groups." if len(entries) > _MAX_GROUP_ROWS else ""
    header = ["held out", "group", "examples", *runs.methods]
    return [Table(f"{column.heading} by group", header, rows, note, label_columns=2)]


def _make_time_table(runs: _SelectedRuns) -> Table:
    rows = []
    for method in runs.methods:
        seconds = runs.collect_values(method, lambda results: results.get("train_seconds"))
        rows.append([method, _format_cell(seconds.mean(1), 1 / 60)])
    note = "Excludes compilation and evaluation."
    return Table("Training time", ["method", "minutes per run"], rows, note)


def _format_settings(record: SweepRecord) -> str:
    if record.results is None:
        return table_formats.MISSING_CELL
    return ", ".join(f"{key}={value}" for key, value in record.settings.items()) or "defaults"


def _make_hyperparameter_table(runs: _SelectedRuns) -> Table:
    rows = [[run.method, run.domain, str(run.seed), _format_settings(run)] for run in runs.records]
    header = ["method", "domain", "seed", "settings"]
    return Table("Chosen hyperparameters", header, rows, label_columns=3)


def make_tables(records: Sequence[SweepRecord], selection: str, kind: str) -> list[Table]:
    """Builds the tables of a sweep.

    Args:
        records: Every trial of the sweep.
        selection: The rule of `select_trials`.
        kind: The value of `data.kind`, which selects the published accuracies to list.

    Returns:
        An overview, each metric by held-out domain, the scores by group, the drop between
        domains, the training time and, if trials differ, the selected hyperparameters.
    """
    runs = _SelectedRuns(select_trials(records, selection))
    metric_columns = _make_metric_columns(runs)
    columns = metric_columns + _make_relative_columns(runs)
    tables = [
        _make_overview_table(runs, columns, selection),
        *(_make_domain_table(runs, column, kind) for column in columns),
        *(
            table
            for column in metric_columns
            if column.name in ("accuracy", "mae")
            for table in _make_group_tables(runs, column)
        ),
        _make_drop_table(runs, metric_columns),
        _make_time_table(runs),
    ]
    if any(record.settings for record in records):
        tables.append(_make_hyperparameter_table(runs))
    return tables
