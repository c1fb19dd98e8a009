"""Selects the figures of a report from the results and logs of its runs."""

from collections.abc import Iterator, Sequence

from matplotlib.figure import Figure

from dre_jax.report import plots
from dre_jax.report.records import SPLIT_TITLES, GridMaps, RunSummary, get_test_scores

_PLOTTED_TERMS = (
    "task",
    "validation_accuracy",
    "validation_mae",
    "consistency",
    "sparsity",
    "penalty",
)


def plot_training(runs: Sequence[RunSummary]) -> Iterator[Figure]:
    """Yields a figure for each loss term or validation metric that a run logged."""
    histories = {run.label: run.history for run in runs}
    logged_terms = {term for run in runs for record in run.history for term in record}
    for term in _PLOTTED_TERMS:
        if term in logged_terms:
            yield plots.training_curves(histories, term)


def plot_faithfulness(runs: Sequence[RunSummary]) -> Iterator[Figure]:
    """Yields a figure for each split and perturbation curve, with a line for each run."""
    for split, split_title in SPLIT_TITLES.items():
        for name in plots.CURVE_AXIS_LABELS:
            curves = {
                run.label: run.results[split]["curves"][name]
                for run in runs
                if name in (run.results[split] or {}).get("curves", {})
            }
            if curves:
                yield plots.plot_curves(curves, name, f"{name.replace('_', ' ')}, {split_title}")


def plot_feature_importance(runs: Sequence[RunSummary]) -> Iterator[Figure]:
    """Yields the mean attributions by domain of each run on named features."""
    for label, results, _ in runs:
        in_domain, out_of_domain = (
            (results[split] or {}).get("feature_importance", {}) for split in SPLIT_TITLES
        )
        held_out = {f"{domain} (held out)": values for domain, values in out_of_domain.items()}
        if by_domain := in_domain | held_out:
            suffix = f", for class {results['classes'][-1]}" if results["classes"] else ""
            yield plots.feature_importance(by_domain, f"{label}: importance by domain{suffix}")


def plot_grids(grids: Sequence[GridMaps]) -> Iterator[Figure]:
    """Yields each grid's predictions, residuals and leading features."""
    for grid in grids:
        geometry = grid.east, grid.north, grid.cell
        yield plots.plot_grid(*geometry, grid.prediction, f"{grid.label}: prediction")
        yield plots.plot_grid(*geometry, grid.residual, f"{grid.label}: residual", diverging=True)
        yield plots.plot_grid(
            *geometry, grid.leading, f"{grid.label}: leading feature", categories=grid.features
        )


def plot_confusion(runs: Sequence[RunSummary]) -> Iterator[Figure]:
    """Yields the test confusion matrix of each classification run."""
    for label, results, _ in runs:
        if counts := get_test_scores(results).get("confusion"):
            yield plots.confusion_matrix(counts, results["classes"], label)
