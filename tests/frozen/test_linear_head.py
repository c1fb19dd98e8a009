import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import dre_jax as dj
from dre_jax.frozen import calibration
from dre_jax.frozen.linear_head import L2_WEIGHTS, assign_folds, balance_weights, fit_linear_heads

RNG = np.random.default_rng(0)
LABELS = RNG.integers(3, size=300)
# Column 0 is a noisy cause of the label, and column 1 a nearly perfect shortcut.
FEATURES = np.float32(RNG.normal(size=(300, 6)) * [1, 0.1, 1, 1, 3, 1] + 5)
FEATURES[:, :2] += LABELS[:, None]
WEIGHTS = balance_weights(LABELS)


def compute_shortcut_ratio(**options):
    kernel = fit_linear_heads(FEATURES, LABELS, 3, WEIGHTS, **options).kernel[2]
    return np.ptp(kernel[1]) / np.ptp(kernel[0])


@pytest.mark.parametrize("index", [0, 4, 8])
def test_heads_match_scikit_learn(index):
    variance = WEIGHTS @ np.mean((FEATURES - WEIGHTS @ FEATURES) ** 2, -1)
    reference = LogisticRegression(alpha=L2_WEIGHTS[index] * variance, tol=1e-10, max_iter=10_000)
    reference.fit(FEATURES.astype(float), LABELS, sample_weight=WEIGHTS)
    logits = fit_linear_heads(FEATURES, LABELS, 3, WEIGHTS).apply(FEATURES)[index]
    actual = np.exp(calibration.log_softmax(logits))
    np.testing.assert_allclose(actual, reference.predict_proba(FEATURES), atol=5e-3)


def test_consistency_removes_direction_of_differences():
    differences = np.float32(np.eye(6)[[1]])
    assert compute_shortcut_ratio() > 3
    assert compute_shortcut_ratio(differences=differences, consistency=100.0) < 0.1


def test_offset_that_explains_labels_shrinks_head():
    offsets = 8 * np.eye(3, dtype=np.float32)[LABELS]
    plain, with_offsets = (
        np.abs(fit_linear_heads(FEATURES, LABELS, 3, WEIGHTS, offsets=o).kernel[2]).max()
        for o in (None, offsets)
    )
    assert with_offsets < 0.1 * plain


def test_temperature_recovers_scale_of_logits():
    logits = 2 * RNG.normal(size=(20_000, 2))
    labels = (logits + RNG.gumbel(size=logits.shape)).argmax(-1)
    fit = calibration.fit_scale(logits / 8, labels, np.full(len(labels), 1 / len(labels)))
    assert fit.scale == pytest.approx(8)


def test_folds_keep_groups_together():
    groups = np.arange(300) // 10
    folds = assign_folds(dj.Dataset.from_arrays(FEATURES, LABELS, groups=groups), 4, 0)
    assert set(folds) == {0, 1, 2, 3}
    assert not np.ptp(folds.reshape(30, 10), 1).any()
