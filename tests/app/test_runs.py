from pathlib import Path

import numpy as np
import pytest

import dre_jax as dj
from dre_jax import inference

RUNS = Path(__file__).parents[1] / "compatibility" / "format_1"


def test_loaded_regression_run_is_declared_as_regression():
    model, variables = dj.load(RUNS / "grid" / "finished")
    x = np.full((1, 16, 16, 3), 20.0)  # Standardized values can have any magnitude.
    assert inference.check_inputs(model, variables, x)[0].classification is False
    with pytest.raises(dj.UserError, match=r"shape \(16, 16, 3\), got examples of \(16, 16, 2\)"):
        dj.predict(model, variables, x[..., :2])


def test_loaded_image_run_checks_shape_and_supplies_classes():
    model, variables = dj.load(RUNS / "images" / "finished")
    data = dj.Dataset.from_arrays(np.zeros((1, 8, 8, 3)), ["dog"])
    assert inference.align_classes(model, variables, data, None)[0].labels.tolist() == [1]
    with pytest.raises(dj.UserError, match=r"shape \(16, 16, 3\), got a data set"):
        dj.predict(model, variables, data)
