import numpy as np
import pytest

import dre_jax as dj
from dre_jax.training import selection

DATA = dj.Dataset.from_arrays(np.arange(10)[:, None], [0] * 8 + [1] * 2)
MAJORITY_LOGITS = np.tile([1.0, 0.0], (10, 1))


@pytest.mark.parametrize(
    ("metric", "expected"), [("", 0.8), ("balanced_accuracy", 0.5), ("worst_group_accuracy", 0)]
)
def test_score_is_selection_metric(metric, expected):
    assert selection.score_outputs(MAJORITY_LOGITS, DATA, metric)[0] == pytest.approx(expected)


def test_metric_where_lower_is_better_is_negated():
    score, record = selection.score_outputs(MAJORITY_LOGITS, DATA, "brier")
    assert score == -record["validation_brier"] < 0


def test_unknown_metric_is_refused():
    with pytest.raises(dj.UserError, match="Unknown selection_metric 'mae'"):
        selection.check_selection_metric("mae", DATA)
