"""Computes what a report shows: the examples of its galleries, and each run's maps of them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np

from dre_jax import explainers, inference, metrics, tasks
from dre_jax.app.output_files import MAPS_FILE, REPORT_FILE
from dre_jax.app.runs import Run
from dre_jax.app.stages.registry import list_stages
from dre_jax.data.dataset import Dataset
from dre_jax.evaluation import map_metrics
from dre_jax.evaluation.context import EvaluationContext
from dre_jax.report import page
from dre_jax.report.records import Gallery, GalleryRow, GridMaps, RunSummary
from dre_jax.runtime import sharding

if TYPE_CHECKING:
    from dre_jax.data.tabular.grids import Raster

_RANDOM_EXAMPLES, _WORST_EXAMPLES, _CANDIDATE_EXAMPLES = 5, 3, 256
_MAX_MAPPED_CELLS = 30_000


def _label_runs(runs: Sequence[Run]) -> dict[str, Run]:
    by_method = {run.results["method"]: run for run in runs}
    if len(by_method) == len(runs):
        return by_method
    return {f"{number}: {run.directory.name}": run for number, run in enumerate(runs, 1)}


def _format_predictions(outputs: np.ndarray, classes: Sequence[str]) -> list[str]:
    if not classes:
        return [f"{value:.3g}" for value in outputs[:, 0]]
    confidences = np.max(np.asarray(tasks.to_probabilities(outputs)), -1)
    return [
        f"{classes[label]} {confidence:.0%}"
        for label, confidence in zip(metrics.predicted_classes(outputs), confidences, strict=True)
    ]


def _make_gallery(runs: dict[str, Run], data: Dataset, title: str) -> Gallery:
    """Shows some random examples, then those on which the loss of the first run is highest."""
    # Scoring has computed the outputs of a single run. A comparison predicts only a sample.
    candidates = data if len(runs) == 1 else data.sample(_CANDIDATE_EXAMPLES)
    outputs = [list_stages(run.config)[-1].predict(run, candidates) for run in runs.values()]
    losses = np.asarray(tasks.task_loss(jnp.asarray(outputs[0]), jnp.asarray(candidates.labels)))
    shuffled = np.random.default_rng(0).permutation(len(candidates))
    random, remaining = np.split(shuffled, [_RANDOM_EXAMPLES])
    indices = np.concatenate([random, remaining[np.argsort(-losses[remaining])[:_WORST_EXAMPLES]]])
    examples, rows = candidates[indices], []
    for (label, run), run_outputs in zip(runs.items(), outputs, strict=True):
        predictions = _format_predictions(run_outputs[indices], data.classes)
        targets = metrics.predicted_classes(run_outputs[indices]) if data.classes else None
        titled_maps = list_stages(run.config)[-1].report.map_examples(run, examples, targets)
        rows += [
            GalleryRow(f"{label}: {name}", maps, None if order else predictions, order)
            for order, (name, maps) in enumerate(titled_maps.items())
        ]
    captions = [data.classes[y] if data.classes else f"{y:.3g}" for y in examples.labels]
    captions[_RANDOM_EXAMPLES:] = [f"{text} (worst case)" for text in captions[_RANDOM_EXAMPLES:]]
    return Gallery(title, examples.inputs(), captions, sorted(rows, key=lambda row: row.order))


def _list_stage_galleries(run: Run) -> list[Gallery]:
    return [
        Gallery(title, x, [""] * len(x), [GalleryRow(*item) for item in maps.items()])
        for stage in list_stages(run.config)
        for title, x, maps in stage.report.list_galleries(run)
    ]


def _make_grid_maps(run: Run, label: str, data: Dataset, raster: "Raster") -> GridMaps:
    indices = np.random.default_rng(0).permutation(len(data))[:_MAX_MAPPED_CELLS]
    predictions = list_stages(run.config)[-1].predict(run, data)[indices, 0]
    data = data[indices]
    assert run.encoding is not None
    target = run.encoding.target
    context = EvaluationContext(
        run.model,
        sharding.replicate(run.variables),
        explainers.input_gradient(),
        inference.choose_batch_size(data.example_shape, len(data)),
        True,
    )
    return GridMaps(
        label,
        *raster.coordinates(data.rows),
        raster.cell,
        target.mean + target.deviation * predictions,
        target.deviation * (predictions - data.labels),
        np.abs(map_metrics.compute_feature_attributions(context, data)).argmax(-1),
        data.features,
    )


def render_report_files(
    runs: Sequence[Run],
    in_domain: Dataset | None,
    out_of_domain: Dataset | None,
    raster: "Raster | None",
    grid_data: Sequence[Dataset] = (),
) -> dict[str, bytes]:
    """Returns `report.html` on one or several runs and, for images, `maps.png`, by file name.

    Args:
        grid_data: The cells to map for each run, in its encoding, if the encodings differ.
    """
    titled = {"Out of domain": out_of_domain, "In domain": in_domain}
    datasets = {title: data for title, data in titled.items() if data is not None}
    main_data, labeled_runs = next(iter(datasets.values())), _label_runs(runs)
    has_maps = runs[0].config.eval.max_examples > 0 and not runs[0].config.eval.brief
    galleries, grid_maps = [], []
    if has_maps and main_data.has_images:
        galleries = [_make_gallery(labeled_runs, data, title) for title, data in datasets.items()]
        galleries += [gallery for run in runs for gallery in _list_stage_galleries(run)]
    if has_maps and raster:
        grid_maps = [
            _make_grid_maps(run, label, grid_data[index] if grid_data else main_data, raster)
            for index, (label, run) in enumerate(labeled_runs.items())
        ]
    summaries = [RunSummary(label, r.results, r.history) for label, r in labeled_runs.items()]
    html = page.render_report(runs[0].config.name, summaries, galleries, grid_maps)
    report_files = {REPORT_FILE: html.encode(errors="replace")}
    if galleries:
        report_files[MAPS_FILE] = page.render_gallery_png(galleries[0])
    return report_files
