"""Tests that the documentation is current and that its code runs."""

import re
import runpy
from pathlib import Path

import pytest

from dre_jax.app.config import flatten_config
from dre_jax.app.config_request import ConfigRequest, list_shipped_configs

ROOT = Path(__file__).parents[1]
DOCS_DIRECTORY = ROOT / "docs"
PAGES = [*ROOT.glob("*.md"), *DOCS_DIRECTORY.glob("*.md")]


def list_anchors(page):
    """Returns the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def list_relative_links():
    """Returns the target path and the anchor, which may be empty, of every relative link."""
    return [
        (page.parent / (path or page.name), anchor)
        for page in PAGES
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    ]


def test_api_reference_is_current():
    generator = runpy.run_path(str(DOCS_DIRECTORY / "make_api.py"))
    assert (DOCS_DIRECTORY / "api.md").read_text() == generator["render_reference"]()


def test_result_tables_are_current():
    generator = runpy.run_path(str(DOCS_DIRECTORY / "make_tables.py"))
    assert generator["PAGE"].read_text() == generator["render_page"](generator["PAGE"])


def test_every_config_key_is_documented():
    text = (DOCS_DIRECTORY / "configuration.md").read_text()
    keys = {
        key
        for name in list_shipped_configs()
        for key in flatten_config(ConfigRequest.parse(name, {}).resolve())
        if key.startswith(("data.", "model.", "train.", "eval.", "sweep."))
    }
    assert [key for key in keys - {"data.kind"} if f"`{key}`" not in text] == []


def test_relative_links_exist():
    assert [path for path, _ in list_relative_links() if not path.exists()] == []


def test_link_anchors_exist():
    anchored_links = [(path, anchor) for path, anchor in list_relative_links() if anchor]
    assert [link for link in anchored_links if link[1] not in list_anchors(link[0])] == []


@pytest.mark.slow
def test_python_page_code_blocks_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (DOCS_DIRECTORY / "python.md").read_text()
    namespace = {"__name__": __name__}
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), namespace)
    assert namespace["maps"].shape == namespace["masks"].shape == (2, 32, 32)
