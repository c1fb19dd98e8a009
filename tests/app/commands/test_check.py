import re

import numpy as np
from helpers import run_cli, write_image_tree


def test_check_reports_data_problems(tmp_path):
    write_image_tree(tmp_path, "ab")
    write_image_tree(tmp_path, "c", ("cat", "owl"))
    (tmp_path / "a/cat/empty.png").touch()
    output = run_cli("check", "--config=images", **{"data.root": tmp_path, "data.image_size": 16})
    for expected in (
        r"c +10 +5 +0 +5",
        "missing from c: dog",
        r"empty\.png",
        "held-out domain but not in training: owl",
        "; 0 across splits, 10 across domains",
        r"0\.png \(left out\)",
        "can pair 100%",
    ):
        assert re.search(expected, output), output


def test_check_reports_map_of_one_cell(tmp_path):
    write_image_tree(tmp_path, "ab")
    settings = {"data.root": tmp_path, "data.image_size": 32, "model.name": "resnet18"}
    output = run_cli("check", "--config=images", **settings)
    assert re.search(r"'layer4' is 1 x 1.*eval\.layer and dre\.layer.*data\.image_size", output)


def test_check_of_500_domains_is_short_and_finds_repeated_rows(tmp_path):
    rng = np.random.default_rng(0)
    rows = [f"s{i % 500},{rng.normal()},{rng.normal()},{rng.integers(2)}" for i in range(5000)]
    (tmp_path / "data.csv").write_text("\n".join(["site,a,b,ill", *rows, *rows[:7]]))
    settings = {"root": tmp_path / "data.csv", "target": "ill", "domain_column": "site"}
    output = run_cli("check", "--config=table", **{f"data.{k}": v for k, v in settings.items()})
    assert "first 50 of 500 domains" in output
    assert "7 rows occur more than once; 0 across splits" in output
    assert len(output) < 6000
