import csv
import dataclasses
import io

import numpy as np
import pytest

import dre_jax as dj
from dre_jax.report.predictions_file import ScoredSplit, encode_predictions


def read_rows(splits, **options):
    return list(csv.DictReader(io.StringIO(encode_predictions(splits, **options).decode())))


def test_names_are_escaped_and_single_logit_has_two_probabilities():
    data = dj.Dataset.from_arrays(np.eye(2), ["=a", "b"], ["@x", "-1"])
    data = dataclasses.replace(data, names=['+1,"a".png', "\udcff.png"])
    first, second = read_rows([ScoredSplit("test", data, np.log([[3], [1 / 3]]))])
    assert [float(first.pop(f"probability_{name}")) for name in ("=a", "b")] == pytest.approx(
        [0.25, 0.75]
    )
    expected = ['\'+1,"a".png', "test", "'@x", "'=a", "b"]
    assert first == dict(
        zip(["path", "split", "domain", "label", "prediction"], expected, strict=True)
    )
    assert (second["path"], second["domain"]) == ("?.png", "-1")


def test_regression_values_are_in_target_units():
    data = dataclasses.replace(dj.Dataset.from_arrays(np.eye(3), [0.0, 1, 2]), target_scale=10.0)
    splits = [ScoredSplit("test", data[2:], np.array([[-0.5]], np.float32))]
    expected = {"row": "2", "split": "test", "domain": "all", "label": "120", "prediction": "95"}
    assert read_rows(splits, target_mean=100) == [expected]
