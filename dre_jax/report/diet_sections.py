"""The tables and figures of the `diet` section of results. Other runs yield none."""

from collections.abc import Iterator, Sequence

from matplotlib.figure import Figure

from dre_jax.explainers import EXPLAINERS
from dre_jax.report import plots
from dre_jax.report.records import RunSummary, Table

_ROUND_COLUMNS = {
    "agreement": "agreement",
    "masked_agreement": "masked agreement",
    "kept": "retained fraction",
}
_MAP_TITLES = {"diet": "DiET", "random": "Random"}


def _get_map_title(name: str) -> str:
    return _MAP_TITLES.get(name) or EXPLAINERS[name].title


def make_tables(run: RunSummary) -> Iterator[Table]:
    """Yields the validation scores of each round, and the IoU of the masks and their baselines."""
    if not (diet := run.results.get("diet")):
        return
    rows = []
    for record in diet["rounds"]:
        number = record["round"]
        label = f"{number} (selected)" if number == diet["round"] else str(number)
        rows.append([label, *(f"{record[key]:.1%}" for key in _ROUND_COLUMNS)])
    header = ["round", *_ROUND_COLUMNS.values()]
    yield Table(f"{run.label}: rounds, on validation data", header, rows)
    if "iou" in diet:
        ious = {"diet": diet["iou"], **diet["baseline_iou"], "random": diet["random"]["iou"]}
        rows = [[_get_map_title(name), f"{iou:.3f}"] for name, iou in ious.items()]
        yield Table(f"{run.label}: IoU with the ground-truth mask", ["map", "IoU"], rows)


def plot_pixel_perturbation(runs: Sequence[RunSummary]) -> Iterator[Figure]:
    """Yields the pixel-perturbation curves of each run's masks and post-hoc maps."""
    for run in runs:
        if curves := run.results.get("diet", {}).get("pixel_perturbation"):
            titled = {_get_map_title(name): curve for name, curve in curves.items()}
            yield plots.plot_curves(titled, "pixel_perturbation", "DiET and post-hoc maps")


def plot_feature_masks(runs: Sequence[RunSummary]) -> Iterator[Figure]:
    """Yields the mean mask of each run on named features."""
    for run in runs:
        if mask := run.results.get("diet", {}).get("feature_masks"):
            yield plots.feature_importance({"mask": mask}, f"{run.label}: mean feature mask")
