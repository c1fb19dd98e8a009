import collections

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import dre_jax as dj

KEY = jax.random.key(0)
X = jax.random.uniform(KEY, (4, 8, 8, 3))
NamedOutputs = collections.namedtuple("NamedOutputs", ["hidden", "logits"])


class ConvBlock(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Conv(4, (3, 3), name="conv")(jnp.tanh(x))


class LinenNetwork(nn.Module):
    """Has a skip connection, shared and rematerialized modules, dropout and batch normalization."""

    @nn.compact
    def __call__(self, x, train=False):
        shared = ConvBlock(name="shared")
        stem = nn.BatchNorm(not train)(nn.remat(ConvBlock)(name="stem")(x))
        y = shared(ConvBlock(name="middle")(shared(stem)) + stem)
        return nn.Dense(6, name="head")(nn.Dropout(0.5, deterministic=not train)(y.mean((1, 2))))


class NNXNetwork(nnx.Module):
    def __init__(self, rngs):
        self.stem = nnx.Sequential(nnx.Conv(3, 4, (3, 3), rngs=rngs), nnx.BatchNorm(4, rngs=rngs))
        self.middle = nnx.Conv(4, 4, (3, 3), rngs=rngs)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)
        self.head = nnx.Linear(4, 6, rngs=rngs)

    def __call__(self, x):
        stem = self.stem(x)
        return self.head(self.dropout(jnp.tanh(self.middle(stem) + stem).mean((1, 2))))


def make_linen_model():
    module = LinenNetwork()
    return dj.from_linen(module, "middle.conv", head="head"), module.init(KEY, X)


def make_nnx_model():
    return dj.from_nnx(NNXNetwork(nnx.Rngs(0)), "middle", head="head")


@pytest.mark.parametrize("make_model", [make_linen_model, make_nnx_model])
class TestAdapter:
    def test_split_composes_to_apply(self, make_model):
        model, variables = make_model()
        activations, _, downstream_fn = model.split(variables, X)
        outputs = downstream_fn(activations)
        np.testing.assert_allclose(outputs, model.apply(variables, X)[0], atol=1e-6)
        assert not np.allclose(downstream_fn(activations + 1), outputs)

    def test_split_gradients_match_apply(self, make_model):
        model, variables = make_model()

        def sum_split_outputs(x):
            activations, _, downstream_fn = model.split(variables, x)
            return downstream_fn(activations).sum()

        expected = jax.grad(lambda x: model.apply(variables, x)[0].sum())(X)
        np.testing.assert_allclose(jax.grad(sum_split_outputs)(X), expected, atol=1e-6)

    def test_dropout_affects_outputs_but_not_maps(self, make_model):
        model, variables = make_model()
        first, second = (
            dj.grad_cam().attribute(model, variables, X, jnp.zeros(4, int), train=True, key=key)
            for key in jax.random.split(KEY)
        )
        np.testing.assert_array_equal(first.maps, second.maps)
        assert not np.allclose(first.outputs, second.outputs)

    def test_fit_updates_params_and_batch_stats(self, make_model):
        model, variables = make_model()
        run = dj.fit(
            model, variables, dj.data.scenes(10, 8), steps=2, batch_per_domain=2, progress=False
        )
        is_updated = jax.tree.map(
            lambda a, b: bool((a != b).any()), dict(variables), dict(run.variables)
        )
        assert all(jax.tree.leaves(is_updated["batch_stats"]))
        assert any(jax.tree.leaves(is_updated["params"]))

    def test_unknown_layer_error_lists_layers(self, make_model):
        with pytest.raises(dj.UserError, match=r"Unknown layer 'missing'.*middle"):
            dj.explain(*make_model(), X, dj.grad_cam("missing"))


def wrap_linen_functions(upstream_fn, downstream_fn, **options):
    class Layer(nn.Module):
        def __call__(self, x):
            return upstream_fn(x)

    module = nn.Sequential([Layer(), downstream_fn])
    return dj.from_linen(module, "layers_0", **options), {"params": {}}


def wrap_nnx_functions(upstream_fn, downstream_fn, **options):
    class Network(nnx.Module):
        def __init__(self):
            self.layer = nnx.Sequential(upstream_fn)
            self.unused = nnx.Param(jnp.zeros(1))

        def __call__(self, x):
            return downstream_fn(self.layer(x))

    return dj.from_nnx(Network(), "layer", **options)


def pool_channels(x):
    return x.mean(tuple(range(1, x.ndim - 1)))


def tokenize_images(x, prefix_count):
    patches = x[:, ::2, ::4].reshape(len(x), 8, 3)
    return jnp.concatenate([jnp.full((len(x), prefix_count, 3), 9.0), patches], 1)


@pytest.mark.parametrize("wrap_functions", [wrap_linen_functions, wrap_nnx_functions])
class TestAdapterOptions:
    @pytest.mark.parametrize(
        ("pack_fn", "output"),
        [
            (lambda logits: (logits, None), 0),
            (lambda logits: [-logits, logits], -1),
            (lambda logits: {"logits": logits, "hidden": -logits}, "logits"),
            (lambda logits: NamedOutputs(-logits, logits), "logits"),
            (lambda logits: {"heads": (logits,)}, lambda outputs: outputs["heads"][0]),
        ],
    )
    def test_output_selects_logits(self, wrap_functions, pack_fn, output):
        model, variables = wrap_functions(
            jnp.tanh, lambda a: pack_fn(pool_channels(a)), output=output
        )
        activations, _, downstream_fn = model.split(variables, X)
        np.testing.assert_allclose(downstream_fn(activations), pool_channels(jnp.tanh(X)))

    @pytest.mark.parametrize("output", [None, "scores"])
    def test_unselected_output_error_names_argument_and_keys(self, wrap_functions, output):
        model, variables = wrap_functions(jnp.tanh, lambda a: {"logits": a}, output=output)
        with pytest.raises(dj.UserError, match=rf"dict, and output={output!r}.*'logits'"):
            dj.predict(model, variables, X)

    @pytest.mark.parametrize("prefix_count", [0, 1, 5])
    def test_token_grid_gives_grad_cam_of_patch_tokens(self, wrap_functions, prefix_count):
        model, variables = wrap_functions(
            lambda x: tokenize_images(x, prefix_count), lambda a: a.sum(1), token_grid=(4, 2)
        )
        explanation = dj.grad_cam().attribute(model, variables, X, jnp.ones(4, int))
        np.testing.assert_allclose(explanation.maps, X[:, ::2, ::4, 1], rtol=1e-6)
        np.testing.assert_allclose(explanation.outputs, model.apply(variables, X)[0])

    def test_token_grid_larger_than_sequence_is_rejected(self, wrap_functions):
        model, variables = wrap_functions(
            lambda x: tokenize_images(x, 0), pool_channels, token_grid=(3, 3)
        )
        with pytest.raises(dj.UserError, match=r"token_grid=\(3, 3\) requires at least 9 tokens"):
            model.split(variables, X)

    def test_scalar_token_grid_is_rejected(self, wrap_functions):
        with pytest.raises(dj.UserError, match=r"token_grid must be .* got 4"):
            wrap_functions(jnp.tanh, pool_channels, token_grid=4)
