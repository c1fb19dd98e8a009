import jax.numpy as jnp
import pytest

from dre_jax.training.optimizers import make_optimizer


@pytest.mark.parametrize(
    ("schedule", "expected"), [("constant", [0.1, 0.1, 0.1]), ("cosine", [0.1, 0.05, 0.0])]
)
def test_schedule_sets_learning_rate(schedule, expected):
    optimizer = make_optimizer(0.1, schedule=schedule, steps=2)
    state, rates = optimizer.init(jnp.zeros(())), []
    for _ in expected:
        update, state = optimizer.update(jnp.ones(()), state)
        rates.append(-float(update))  # With a constant gradient, Adam steps by its rate.
    assert rates == pytest.approx(expected, abs=1e-5)
