"""Renders self-contained HTML pages. The templates escape all text, and images are inline."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from dre_jax.report import diet_sections, overlays, plots, run_figures, run_tables, text_summary
from dre_jax.report.records import SPLIT_TITLES, Gallery, GridMaps, RunSummary, Table

_THUMBNAIL_SIZE = 160
_CSS_PIXELS_PER_INCH = 96


def _encode_data_uri(content: bytes, image_format: str) -> str:
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"


def _encode_thumbnail(pixels: np.ndarray) -> str:
    image, buffer = Image.fromarray(np.ascontiguousarray(pixels)), io.BytesIO()
    image.thumbnail((_THUMBNAIL_SIZE, _THUMBNAIL_SIZE))
    image.save(buffer, "webp", quality=85, lossless=image.width < _THUMBNAIL_SIZE // 2)
    return _encode_data_uri(buffer.getvalue(), "webp")


def _encode_figure(figure: Figure) -> dict[str, Any]:
    return {
        "uri": _encode_data_uri(plots.to_png(figure), "png"),
        "title": figure.axes[0].get_title(),
        "width": round(_CSS_PIXELS_PER_INCH * figure.get_figwidth()),
    }


def _render_template(template: str, **content: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dre_jax.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"encode_figure": _encode_figure, "encode_thumbnail": _encode_thumbnail}
    environment.globals |= {"overlay": overlays.overlay, "to_rgb": overlays.to_rgb}
    return environment.get_template(template).render(content)


def _list_notes(runs: Sequence[RunSummary]) -> list[str]:
    """Returns each note once. One that only some runs have starts with their labels."""
    labels_by_note: dict[str, list[str]] = {}
    for run in runs:
        for note in dict.fromkeys(run.results["notes"]):
            labels_by_note.setdefault(note, []).append(run.label)
    return [
        note if len(labels) == len(runs) else f"{', '.join(labels)}: {note}"
        for note, labels in labels_by_note.items()
    ]


def render_report(
    title: str,
    runs: Sequence[RunSummary],
    galleries: Sequence[Gallery],
    grids: Sequence[GridMaps] = (),
) -> str:
    """Renders the HTML report of one run, or the comparison of several."""
    test_split = SPLIT_TITLES["out_of_domain" if runs[0].results["out_of_domain"] else "in_domain"]
    tables = [run_tables.make_comparison_table(runs, test_split)] if len(runs) > 1 else []
    for run in runs:
        tables += [*diet_sections.make_tables(run), run_tables.make_metric_table(run)]
    figures = {
        "Training": list(run_figures.plot_training(runs)),
        "Faithfulness": [
            *run_figures.plot_faithfulness(runs),
            *diet_sections.plot_pixel_perturbation(runs),
        ],
        "Features": [
            *run_figures.plot_feature_importance(runs),
            *diet_sections.plot_feature_masks(runs),
            *run_figures.plot_grids(grids),
        ],
        f"Confusion matrix, {test_split}": list(run_figures.plot_confusion(runs)),
    }
    return _render_template(
        "report.html",
        title=title,
        summaries={run.label: text_summary.summarize_results(run.results) for run in runs},
        notes=_list_notes(runs),
        tables=tables,
        group_tables=[table for run in runs for table in run_tables.make_group_tables(run)],
        figures=figures,
        class_tables=list(run_tables.make_class_tables(runs)),
        galleries=galleries,
    )


def render_tables(title: str, tables: Sequence[Table]) -> str:
    """Renders an HTML page of tables."""
    return _render_template("tables.html", title=title, tables=tables)


def render_gallery_png(gallery: Gallery) -> bytes:
    """Renders a PNG of a gallery's images with the maps of each run's main explainer."""
    main_maps = {row.label: row.maps for row in gallery.rows if row.order == 0}
    return plots.to_png(plots.maps(gallery.x, main_maps, gallery.captions))
