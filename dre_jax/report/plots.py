"""Figures for notebooks and reports. Each function returns a matplotlib `Figure`."""

import functools
import io
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from dre_jax.checks import inputs
from dre_jax.core.errors import UserError
from dre_jax.report import fonts
from dre_jax.report.overlays import overlay, to_rgb
from dre_jax.report.records import SPLIT_TITLES

CURVE_AXIS_LABELS = {
    "insertion": ("fraction inserted", "class probability"),
    "deletion": ("fraction deleted", "class probability"),
    "pixel_perturbation": ("fraction retained", "accuracy"),
}
# Dollar signs in class and feature names must not be parsed as TeX.
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_MAX_TICK_LABELS = 20
_GRID_RESOLUTION = 400


class _NotebookFigure(Figure):
    """A figure that renders in a notebook, without pyplot's global state."""

    def draw(self, renderer: Any) -> None:
        with fonts.suppress_glyph_warnings():
            super().draw(renderer)

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with fonts.suppress_glyph_warnings():  # A tight bounding box measures text outside `draw`.
            super().savefig(*args, **kwargs)

    def _repr_png_(self) -> bytes:
        return to_png(self)


def to_png(figure: Figure) -> bytes:
    """Encodes a figure as PNG."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=120, metadata={"Software": None})
    return buffer.getvalue()


def _apply_style[**P](plot_fn: Callable[P, Figure]) -> Callable[P, Figure]:
    @functools.wraps(plot_fn)
    def styled_fn(*args: P.args, **kwargs: P.kwargs) -> Figure:
        with matplotlib.rc_context(_STYLE):
            figure = plot_fn(*args, **kwargs)
            fonts.add_fallback_fonts(figure)
            return figure

    return styled_fn


def _create_axes(
    rows: int, columns: int, width: float = 3.6, height: float = 2.7
) -> tuple[Figure, Any]:
    figure = _NotebookFigure((width * columns, height * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def _truncate_label(name: str) -> str:
    return name if len(name) <= 28 else name[:27] + "…"


@_apply_style
def maps(x: np.ndarray, shown: Mapping[str, np.ndarray], titles: Sequence[str] = ()) -> Figure:
    """Plots a column for each image: the input, then its overlay with each named set of maps."""
    if np.ndim(x[0]) != 3:
        raise UserError(inputs.describe_missing_axis(np.asarray(x)))
    for name, row_maps in shown.items():
        if len(row_maps) != len(x):
            raise UserError(f"shown[{name!r}] must have {len(x)} maps, got {len(row_maps)}.")
    figure, axes = _create_axes(1 + len(shown), len(x), 1.2, 1.25)
    rows = {"input": [to_rgb(image) for image in x]}
    rows |= {
        name: [overlay(*pair) for pair in zip(x, row_maps, strict=True)]
        for name, row_maps in shown.items()
    }
    for row, (name, images) in zip(axes, rows.items(), strict=True):
        row[0].set_ylabel(name.replace(": ", "\n"), fontsize=8)
        for axis, image in zip(row, images, strict=True):
            axis.imshow(image)
            axis.set(xticks=[], yticks=[], frame_on=False)
    for axis, title in zip(axes[0], titles, strict=False):
        lines = [textwrap.fill(line, 15) for line in title.replace(" (", "\n(").splitlines()]
        axis.set_title("\n".join(lines), fontsize=8)
    return figure


@_apply_style
def training_curves(
    histories: Mapping[str, Sequence[Mapping[str, float]]], term: str = "loss"
) -> Figure:
    """Plots one logged `term` against the step, for each named run."""
    figure, ((axis,),) = _create_axes(1, 1)
    for index, (name, history) in enumerate(histories.items()):
        if points := [(record["step"], record[term]) for record in history if term in record]:
            axis.plot(
                *zip(*points, strict=True),
                f"C{index}",
                marker="." if len(points) < 30 else "",
                label=_truncate_label(name),
            )
    axis.set(xlabel="step", title=term.replace("_", " "))
    if len(histories) > 1:
        axis.legend()
    return figure


@_apply_style
def plot_curves(
    curves: Mapping[str, Mapping[str, Sequence[float]]], kind: str, title: str
) -> Figure:
    """Plots named curves of one `kind` in `CURVE_AXIS_LABELS`, with random baselines dotted."""
    xlabel, ylabel = CURVE_AXIS_LABELS[kind]
    figure, ((axis,),) = _create_axes(1, 1)
    for index, (name, curve) in enumerate(curves.items()):
        axis.plot(curve["shares"], curve["values"], f"C{index}", label=_truncate_label(name))
        if "random" in curve:
            axis.plot(curve["shares"], curve["random"], f"C{index}:")
    if any("random" in curve for curve in curves.values()):
        axis.plot([], [], ":", color="grey", label="random map")
    axis.set(title=title, xlabel=xlabel, ylabel=ylabel, ylim=(0, 1.02))
    axis.legend()
    return figure


def insertion_curves(results: Mapping[str, Any]) -> Figure:
    """Plots the insertion curves in and out of domain, from the results of `dj.evaluate`."""
    curves = {
        title: results[split]["curves"]["insertion"]
        for split, title in SPLIT_TITLES.items()
        if results[split]
    }
    return plot_curves(curves, "insertion", "insertion")


@_apply_style
def confusion_matrix(
    counts: Sequence[Sequence[int]], classes: Sequence[str], title: str = ""
) -> Figure:
    """Plots a confusion matrix, shaded by each count's fraction of its true class."""
    side = min(2.2 + 0.24 * len(classes), 7)
    figure, ((axis,),) = _create_axes(1, 1, side, side)
    matrix = np.array(counts)
    fractions = matrix / np.maximum(matrix.sum(1, keepdims=True), 1)
    axis.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    if len(classes) <= _MAX_TICK_LABELS:
        axis.set_xticks(
            range(len(classes)),
            map(_truncate_label, classes),
            rotation=60,
            ha="right",
            rotation_mode="anchor",
        )
        axis.set_yticks(range(len(classes)), map(_truncate_label, classes))
        for row, column in zip(*np.nonzero(matrix), strict=True):
            text_color = "white" if fractions[row, column] > 0.5 else "black"
            axis.text(
                column, row, matrix[row, column], ha="center", va="center", color=text_color, size=7
            )
    axis.set(xlabel="predicted", ylabel="true", title=title)
    return figure


@_apply_style
def feature_importance(by_domain: Mapping[str, Mapping[str, float]], title: str = "") -> Figure:
    """Plots the 20 features with the largest mean attributions, with a marker for each domain."""
    magnitudes = {
        feature: sum(abs(attributions[feature]) for attributions in by_domain.values())
        for feature in next(iter(by_domain.values()))
    }
    features = sorted(magnitudes, key=magnitudes.__getitem__)[-_MAX_TICK_LABELS:]
    figure, ((axis,),) = _create_axes(
        1, 1, 6, max(1.2 + 0.22 * len(features), 0.2 * len(by_domain))
    )
    axis.axvline(0, color="grey", linewidth=0.5)
    for index, (domain, attributions) in enumerate(by_domain.items()):
        axis.plot(
            [attributions[feature] for feature in features],
            range(len(features)),
            "osD^"[index // 10 % 4],
            alpha=0.7,
            label=_truncate_label(domain),
        )
    axis.set_yticks(range(len(features)), map(_truncate_label, features))
    axis.set(title=title, xlabel="mean attribution")
    figure.legend(loc="outside right upper")
    return figure


@_apply_style
def plot_grid(
    east: np.ndarray,
    north: np.ndarray,
    cell: tuple[float, float],
    values: np.ndarray,
    title: str,
    *,
    categories: Sequence[str] = (),
    diverging: bool = False,
) -> Figure:
    """Plots the values of grid cells at their coordinates.

    Args:
        east: The x coordinate of each cell.
        north: The y coordinate of each cell.
        cell: The width and height of a cell.
        values: A number for each cell or, with `categories`, an index into them.
        title: The title of the figure.
        categories: The names of categorical values.
        diverging: Whether values of both signs get a colour scale centred on zero.
    """
    figure, ((axis,),) = _create_axes(1, 1, 5.4, 3.4)
    # Cells are merged so that a sample of a large grid leaves no gaps.
    cells_per_pixel = max(np.ptp(east) / cell[0], np.ptp(north) / cell[1]) / _GRID_RESOLUTION
    width, height = np.array(cell) * max(1, round(cells_per_pixel))
    columns = np.round((east - east.min()) / width).astype(int)
    rows = np.round((north - north.min()) / height).astype(int)
    extent = (
        east.min() - width / 2,
        east.max() + width / 2,
        north.min() - height / 2,
        north.max() + height / 2,
    )
    style: dict[str, Any] = {"cmap": "viridis"}
    if categories:
        present, values = np.unique(values, return_inverse=True)
        colormap = matplotlib.colormaps["tab10" if len(present) <= 10 else "tab20"]
        style = {"cmap": colormap.resampled(len(present)), "vmin": -0.5, "vmax": len(present) - 0.5}
    elif diverging and values.min() < 0 < values.max():
        limit = np.percentile(np.abs(values), 99)
        style = {"cmap": "coolwarm", "vmin": -limit, "vmax": limit}
    raster = np.full((rows.max() + 1, columns.max() + 1), np.nan)
    raster[rows, columns] = values
    image = axis.imshow(raster, origin="lower", extent=extent, interpolation="nearest", **style)
    colorbar = figure.colorbar(image, shrink=0.85)
    if categories:
        labels = [_truncate_label(categories[index]) for index in present]
        colorbar.set_ticks(range(len(present)), labels=labels)
    axis.set_title(title)
    return figure
