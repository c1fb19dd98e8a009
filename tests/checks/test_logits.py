import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import LINEAR, make_function_model

import dre_jax as dj
from dre_jax import inference

RNG = np.random.default_rng(0)
X = RNG.normal(size=(4, 5)).astype(np.float32)
# Large weights saturate the probabilities, so that a logarithm cannot recover the logits.
WEIGHTS = 100 * RNG.normal(size=(5, 3)).astype(np.float32)


def make_model(activation):
    return make_function_model(lambda p, x: x, lambda p, a: activation(jnp.dot(a, p["head"])))


def prepare_linear_model(model, output_count, labels=(0, 1, 1, 0)):
    variables = {"params": {"head": WEIGHTS[:, :output_count]}}
    return inference.prepare_model(model, variables, dj.Dataset.from_arrays(X, labels)), variables


@pytest.mark.parametrize(
    ("activation", "output_count"),
    [
        (jax.nn.softmax, 3),
        (jax.nn.log_softmax, 3),
        (jax.jit(lambda z: jax.nn.softmax(z).astype(jnp.float32)), 3),
        (lambda z: jnp.exp(z) / jnp.exp(z).sum(-1, keepdims=True), 3),
        (lambda z: z - jax.nn.logsumexp(z, -1, keepdims=True), 3),
        (lambda z: jnp.log(jax.nn.softmax(z)), 3),
        (jax.nn.sigmoid, 3),
        (jax.nn.sigmoid, 1),
        (lambda z: jax.nn.sigmoid(z)[:, 0], 1),
    ],
)
def test_final_activation_is_removed(activation, output_count):
    model, variables = prepare_linear_model(make_model(activation), output_count)
    expected = X @ variables["params"]["head"]
    activations, _, downstream_fn = model.split(variables, X)
    for logits in (model.apply(variables, X)[0], downstream_fn(activations)):
        np.testing.assert_allclose(logits.reshape(expected.shape), expected, rtol=1e-4)


def test_prepared_model_is_cached_and_preserves_fields():
    original = make_model(jax.nn.softmax)
    model, _ = prepare_linear_model(original, 3)
    assert model is prepare_linear_model(original, 3)[0]
    assert model is prepare_linear_model(model, 3)[0]
    assert model[2:] == original[2:]


def test_logit_and_regression_models_are_unchanged():
    assert prepare_linear_model(LINEAR, 3)[0] is LINEAR
    centered = make_model(lambda z: z - z.mean(-1, keepdims=True))
    assert prepare_linear_model(centered, 3)[0] is centered
    bounded = make_model(jax.nn.sigmoid)
    assert prepare_linear_model(bounded, 1, np.linspace(0, 1, 4))[0] is bounded


def test_ensemble_probabilities_become_log_probabilities():
    ensemble = make_model(lambda z: (jax.nn.softmax(z / 100) + jax.nn.softmax(z / 50)) / 2)
    model, variables = prepare_linear_model(ensemble, 3)
    actual = jax.nn.softmax(model.apply(variables, X)[0])
    np.testing.assert_allclose(actual, ensemble.apply(variables, X)[0], atol=1e-6)


class Network(nn.Module):
    returns_probabilities: bool

    @nn.compact
    def __call__(self, x):
        logits = nn.Dense(3)(nn.tanh(nn.Dense(4, name="features")(x)).mean((1, 2)))
        return nn.softmax(logits) if self.returns_probabilities else logits


def test_softmax_module_has_the_maps_of_its_logits():
    x = RNG.random((2, 4, 4, 3))
    variables = Network(False).init(jax.random.key(0), x)
    expected, actual = (
        dj.explain(dj.from_linen(Network(flag), "features"), variables, x, raw=True)
        for flag in (False, True)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-7)
