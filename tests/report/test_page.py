import numpy as np
import pytest

from dre_jax.report import page, plots, text_summary
from dre_jax.report.records import GalleryRow

CURVE = {"shares": [0.5, 1], "values": [0.6, 0.9]}
DIET = {
    "round": 2,
    "rounds": [{"round": n, "agreement": 1, "masked_agreement": 0.9, "kept": 0.2} for n in (1, 2)],
    "agreement": 1,
    "masked_agreement": 0.9,
    "kept": 0.2,
    "iou": 0.8,
    "baseline_iou": {"input_gradient": 0.3, "grad_cam": 0.4},
    "random": {"iou": 0.1},
    "pixel_perturbation": {"diet": CURVE, "grad_cam": CURVE, "random": CURVE},
    "feature_masks": {"age": 0.5},
}


def make_results(drop_interval=(0.1, 0.3)):
    def make_scores(mae):
        return {"count": 10, "mae": mae, "intervals": {"mae": [0.1, 0.9]}, "examples": {"mae": 10}}

    return {
        "in_domain": make_scores(0.5),
        "out_of_domain": make_scores(0.3),
        "drop": {"mae": 0.2, "intervals": {"mae": drop_interval}},
        "explainer": "input_gradient",
        "test_domain": "site",
        "classes": [],
        "notes": [],
    }


@pytest.mark.parametrize(
    ("interval", "expected"),
    [
        ((0.1, 0.3), "MAE improves from 0.500 to 0.300."),
        ((-0.1, 0.3), "MAE shows no significant change (0.500 to 0.300)."),
    ],
)
def test_summary_reports_change_only_if_interval_excludes_zero(interval, expected):
    assert text_summary.summarize_results(make_results(interval))[1:] == [expected]


def test_summary_states_no_change_from_few_independent_examples():
    results = make_results()
    results["out_of_domain"]["units"] = {"mae": 3}
    expected = "MAE has too few independent examples (3) for a comparison (0.500 to 0.300)."
    assert text_summary.summarize_results(results)[1:] == [expected]


def test_single_run_report_has_no_comparison():
    html = page.render_report("title", [page.RunSummary("erm", make_results(), [])], [])
    assert "Side by side" not in html


@pytest.fixture(scope="module")
def comparison_html():
    runs = [
        page.RunSummary("<b>erm", make_results(), [{"step": 1, "task": 0.5}]),
        page.RunSummary("diet", make_results() | {"diet": DIET, "notes": ["A <note>."]}, []),
    ]
    x, coordinates = np.zeros((1, 4, 4, 3)), np.arange(2.0)
    gallery = page.Gallery("Images", x, ["cat"], [GalleryRow("mask", np.eye(4)[None])])
    values = coordinates, coordinates - 0.5, np.arange(2)
    grid = page.GridMaps("erm", coordinates, coordinates, (1, 1), *values, ["age", "sex"])
    return page.render_report("title", runs, [gallery], [grid])


@pytest.mark.parametrize(
    "expected",
    [
        "Side by side, out of domain",
        "&lt;b&gt;erm",
        "2 (selected)",
        "Note: diet: A &lt;note&gt;.",
        "best post-hoc explainer (Grad-CAM)",
        'alt="task"',
        'alt="DiET and post-hoc maps"',
        'alt="diet: mean feature mask"',
        'alt="erm: leading feature"',
        'alt="mask"',
    ],
)
def test_comparison_report_contains_section(comparison_html, expected):
    assert expected in comparison_html


def test_constant_map_with_tex_label_renders():
    figure = plots.maps(np.zeros((1, 4, 4, 3)), {"$\\x$": np.zeros((1, 4, 4))})
    assert plots.to_png(figure).startswith(b"\x89PNG")
