"""The tables of a report: a run's metrics, a comparison of runs, and scores by group and class."""

from collections.abc import Iterator, Sequence

from dre_jax.explainers import EXPLAINERS
from dre_jax.metrics.registry import METRICS
from dre_jax.report.records import (
    SPLIT_TITLES,
    Results,
    RunSummary,
    Table,
    format_group_name,
    get_test_scores,
)

_MAX_ROWS = 20
_SLICE_METRICS = ("accuracy", "balanced_accuracy", "auroc", "mae")


def _format_estimate(name: str, scores: Results) -> str:
    """Formats a metric's value, with its interval on a second line."""
    if name not in scores:
        return ""
    format_value = METRICS[name].format_value
    if interval := scores["intervals"].get(name):
        low, high = map(format_value, interval)
        return f"{format_value(scores[name])}\n{low} to {high}"
    return format_value(scores[name])


def _format_metric_note(results: Results) -> str:
    title = EXPLAINERS[results["explainer"]].title
    note = f"Explainer: {title}. The ranges are 95% confidence intervals."
    if positive_class := get_test_scores(results).get("positive_class"):
        note += f" The positive class of AUROC and AUPRC is {positive_class!r}."
    note += " The baseline is the best constant prediction, or a random map, on the test data."
    if "iauc" not in get_test_scores(results):
        return note
    if results["explained_class"] == "true":
        return f"{note} iAUC and dAUC use the true class, normalised."
    return f"{note} iAUC and dAUC use the predicted class, not normalised."


def make_metric_table(run: RunSummary) -> Table:
    """Tabulates every metric of a run in and out of domain, beside its baseline."""
    results, test_scores = run.results, get_test_scores(run.results)
    titles = {**SPLIT_TITLES, "drop": "in minus out"}
    columns = {title: results[section] for section, title in titles.items() if results[section]}
    rows = []
    for name, metric in METRICS.items():
        if name not in test_scores:
            continue
        random = (test_scores.get("random", {}) | test_scores.get("baseline", {})).get(name)
        example_count = test_scores["examples"].get(name, test_scores["count"])
        rows.append(
            [
                f"{metric.heading}\n{metric.description}",
                *(_format_estimate(name, scores) for scores in columns.values()),
                "" if random is None else metric.format_value(random),
                f"{example_count:,}",
            ]
        )
    header = ["metric", *columns, "baseline", "examples"]
    return Table(run.label, header, rows, _format_metric_note(results))


def make_comparison_table(runs: Sequence[RunSummary], split_title: str) -> Table:
    """Tabulates the test scores that all runs have, with a column for each run."""
    columns = {run.label: get_test_scores(run.results) for run in runs}
    rows = [
        [metric.heading, *(_format_estimate(name, scores) for scores in columns.values())]
        for name, metric in METRICS.items()
        if all(name in scores for scores in columns.values())
    ]
    return Table(f"Side by side, {split_title}", ["metric", *columns], rows)


def _make_slice_table(title: str, key: str, entries: Sequence[tuple[str, str, Results]]) -> Table:
    """Tabulates the split, name and scores of each of `entries`, or of each split's worst."""
    names = [name for name in _SLICE_METRICS if any(name in scores for *_, scores in entries)]
    sign = 1 if METRICS[names[0]].higher_is_better else -1
    ranked = sorted(entries, key=lambda entry: sign * entry[2].get(names[0], 0))
    worst = [
        entry
        for split in reversed(SPLIT_TITLES.values())
        for entry in [entry for entry in ranked if entry[0] == split][:_MAX_ROWS]
    ]
    rows = [
        [label, split, *(_format_estimate(name, scores) for name in names), f"{scores['count']:,}"]
        for split, label, scores in worst
    ]
    header = [key, "data", *(METRICS[name].heading for name in names), "examples"]
    note = "Only the worst are shown; results.json has more." if len(worst) < len(entries) else ""
    return Table(f"{title}: scores by {key}", header, rows, note, label_columns=2)


def make_group_tables(run: RunSummary) -> Iterator[Table]:
    """Yields a run's scores by group, by domain and by subgroup, each with the worst first."""
    splits = {title: run.results[split] or {} for split, title in SPLIT_TITLES.items()}
    sections = {
        "group": [
            (title, format_group_name(group), group)
            for title, scores in splits.items()
            for group in scores.get("groups", ())
        ],
        **{
            key: [
                (title, *item)
                for title, scores in splits.items()
                for item in scores.get(f"{key}s", {}).items()
                if item[1].keys() & _SLICE_METRICS
            ]
            for key in ("domain", "subgroup")
        },
    }
    for key, entries in sections.items():
        if len(entries) > 1:
            yield _make_slice_table(run.label, key, entries)


def make_class_tables(runs: Sequence[RunSummary]) -> Iterator[Table]:
    """Yields the per-class accuracies and, for many classes, the most frequent errors."""
    columns = {
        f"{run.label}, {title}": run.results[split].get("per_class_accuracy", {})
        for run in runs
        for split, title in SPLIT_TITLES.items()
        if run.results[split]
    }
    rows = [
        [name, *(f"{column[name]:.1%}" if name in column else "" for column in columns.values())]
        for name in runs[0].results["classes"]
    ]
    if rows:
        yield Table("Accuracy by class", ["class", *columns], rows)
    for run in runs:
        if confusions := get_test_scores(run.results).get("top_confusions"):
            rows = [list(map(str, confusion.values())) for confusion in confusions[:_MAX_ROWS]]
            yield Table(f"{run.label}: most frequent errors", list(confusions[0]), rows)
