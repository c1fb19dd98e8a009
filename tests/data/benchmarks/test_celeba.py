import itertools
from pathlib import Path

import numpy as np
import pytest
from helpers import make_image, run_cli

from dre_jax.data.benchmarks.celeba import read_celeba


@pytest.fixture
def celeba_root(tmp_path):
    """Ten images for each hair color, with and without glasses. File names start with `glasses`."""
    (tmp_path / "img_align_celeba").mkdir()
    lines = ["60", "Black_Hair Blond_Hair Eyeglasses Gray_Hair "]
    for hair_column, glasses, index in itertools.product((0, 1, 3), (0, 1), range(10)):
        name = f"{glasses}{hair_column}{index}.jpg"
        make_image([hair_column, glasses, index]).save(tmp_path / "img_align_celeba" / name)
        flags = [glasses if column == 2 else column == hair_column for column in range(4)]
        lines.append(name + "".join("  1" if flag else " -1" for flag in flags))
    (tmp_path / "list_attr_celeba.txt").write_text("\r\n".join(lines))
    return tmp_path


def test_domains_are_disjoint(celeba_root):
    data = read_celeba(celeba_root, 16, train_count=8, test_count=2)
    assert np.bincount(data.domains).tolist() == [6, 6, 24]
    assert len(set(data.names)) == 36


def test_glasses_predict_black_hair_except_in_reversed_domain(celeba_root):
    data = read_celeba(celeba_root, 16, train_count=8, test_count=2)
    has_glasses = np.array([Path(name).name.startswith("1") for name in data.names])
    has_black_hair = data.labels == data.classes.index("black")
    is_reversed = data.domains == data.domain_names.index("test_reversed")
    np.testing.assert_array_equal(has_glasses != has_black_hair, is_reversed)


def test_celeba_config_holds_out_both_test_domains(celeba_root):
    settings = {"data.root": celeba_root, "data.train_count": 8, "data.test_count": 2}
    output = run_cli("check", "--config=celeba", **settings)
    assert "19 to train, 5 to validate, 6 to test in domain, 6 held out in test_reversed" in output
