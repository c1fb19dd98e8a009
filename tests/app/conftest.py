import pytest
from helpers import EXPLAINED, TINY, UNESCAPED_NAMES, run_cli, write_image_tree


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """A finished run on images whose class and domain names need escaping."""
    root = tmp_path_factory.mktemp("run")
    write_image_tree(root / "images", ("a", "b", "=<img src=x>"), UNESCAPED_NAMES)
    run_cli(
        "--config=images",
        f"--workdir={root / 'run'}",
        **{**TINY, **EXPLAINED, "data.root": root / "images", "data.test_domain": "=<img src=x>"},
    )
    return root / "run"
