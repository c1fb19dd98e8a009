"""Fallback fonts for characters that matplotlib's default font lacks, such as Chinese."""

import contextlib
import functools
import logging
import warnings
from collections.abc import Iterator

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

_logger = logging.getLogger(__name__)


@functools.cache
def _read_code_points(path: str) -> frozenset[int]:
    try:
        return frozenset(font_manager.get_font(path).get_charmap())
    except OSError:  # Matplotlib's cached font list can name a file that was uninstalled.
        return frozenset()


@functools.cache
def _find_family(character: str) -> str | None:
    """Returns an installed font family that has a glyph for `character`."""
    for font in font_manager.fontManager.ttflist:
        is_regular = font.style == "normal" and font.weight in (400, "normal")
        # Last Resort has a placeholder for each code point.
        is_candidate = is_regular and not font.name.startswith("Last Resort")
        if is_candidate and ord(character) in _read_code_points(font.fname):
            return font.name
    return None


@functools.cache
def _log_missing_font_once() -> None:
    _logger.warning(
        "No installed font has all the characters of the names in a plot, so some are drawn as "
        "placeholders. Install a font that has them, such as Noto Sans CJK."
    )


def add_fallback_fonts(figure: Figure) -> None:
    """Appends to the font families of each text in `figure` those that its characters need."""
    for text in figure.findobj(Text):
        if text.get_text().isascii():
            continue
        available = _read_code_points(font_manager.findfont(text.get_fontproperties()))
        missing = (c for c in text.get_text() if ord(c) not in available and not c.isspace())
        families = set(map(_find_family, missing))
        if None in families:
            _log_missing_font_once()
        text.set_fontfamily([*text.get_fontfamily(), *sorted(filter(None, families))])


@contextlib.contextmanager
def suppress_glyph_warnings() -> Iterator[None]:
    """Suppresses matplotlib's warning for each glyph, which `add_fallback_fonts` summarizes."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        yield
