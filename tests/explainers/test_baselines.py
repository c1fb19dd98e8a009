import numpy as np
import pytest
from helpers import LINEAR

import dre_jax as dj

RNG = np.random.default_rng(0)
X, WEIGHTS = RNG.random((2, 2, 2, 3)), RNG.normal(size=(2, 2, 3, 2))
VARIABLES = {"params": {"head": WEIGHTS}}
PIXELS = (255 * X[0]).astype(np.uint8)


@pytest.mark.parametrize(
    ("explainer", "reference"),
    [
        (dj.integrated_gradients(2, X.mean(0)), X.mean(0)),
        (dj.integrated_gradients(2, PIXELS), PIXELS / 255),
        (dj.occlusion(1, baseline=(0.2, 0.4, 0.6)), np.array([0.2, 0.4, 0.6])),
        (dj.gradient_shap(4, noise=0, baseline=X), X.mean(0)),
    ],
)
def test_linear_model_maps_are_relative_to_baseline(explainer, reference):
    actual = dj.explain(LINEAR, VARIABLES, X, explainer, target=1)
    np.testing.assert_allclose(actual, ((X - reference) * WEIGHTS[..., 1]).sum(-1), atol=1e-5)
    errors = dj.completeness_error(LINEAR, VARIABLES, X, actual, 1, reference)
    np.testing.assert_allclose(errors, 0, atol=1e-5)


@pytest.mark.parametrize(
    ("baseline", "message"),
    [
        (X, r"example shape \(2, 2, 3\), got shape \(2, 2, 2, 3\)"),
        ((0.5, 0.5), r"got shape \(2,\)"),
        (255 * X[0], "Divide it by 255"),
        (np.nan, "baseline must be finite"),
        ("blur", "baseline must be an array of real numbers"),
    ],
)
def test_invalid_baseline_raises_user_error(baseline, message):
    with pytest.raises(dj.UserError, match=message):
        dj.explain(LINEAR, VARIABLES, X, dj.integrated_gradients(2, baseline))
