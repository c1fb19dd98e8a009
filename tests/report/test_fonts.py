import warnings

from dre_jax.report import fonts, plots


def render_title(title):
    figure = plots.confusion_matrix([[1]], ["a"], title)
    with warnings.catch_warnings(action="error"):
        plots.to_png(figure)
    return figure.axes[0].title


def test_missing_glyphs_give_at_most_one_note(caplog):
    fonts._log_missing_font_once.cache_clear()
    for _ in range(2):
        render_title("年龄 \U0010fff0")  # No font covers the private-use code point.
    assert [record.name for record in caplog.records] == [fonts.__name__]


def test_installed_font_is_used_as_fallback():
    # Of matplotlib's bundled fonts, STIX has this character and DejaVu Sans does not.
    assert len(render_title("\N{MATHEMATICAL SCRIPT CAPITAL A}").get_fontfamily()) == 2
