import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import LINEAR
from reference import checkpoints, inputs

import dre_jax as dj
from dre_jax.models import features

extract_features = jax.jit(features.extract_features, static_argnums=0)
X = inputs.pattern(27, 44)  # A grid of 3 x 5 patches.


@pytest.mark.parametrize("name", ["dinov2", "siglip", "resnet", "convnext"])
def test_pooled_features_are_input_of_head(load_tiny_model, name):
    model, variables = load_tiny_model(name, num_classes=3)
    head = variables["params"]["fc"]
    logits = extract_features(model, variables, X).pooled @ head["kernel"] + head["bias"]
    np.testing.assert_allclose(logits, jax.jit(model.apply)(variables, X)[0], atol=1e-5)


@pytest.mark.parametrize("name", ["dinov2", "dinov2_registers"])
def test_tokens_and_attention_match_pytorch(load_tiny_model, name):
    _, tokens, attention = extract_features(*load_tiny_model(name), X)
    reference = checkpoints.load_reference()
    expected_tokens = reference[f"{name}:tokens"].reshape(2, 3, 5, 4)
    np.testing.assert_allclose(tokens[..., :4], expected_tokens, atol=2e-5)
    np.testing.assert_allclose(
        attention, reference[f"{name}:attention"].reshape(2, 3, 5), atol=1e-5
    )


def test_cnn_returns_last_feature_map_without_attention(load_tiny_model):
    pooled, tokens, attention = extract_features(*load_tiny_model("resnet", num_classes=3), X)
    np.testing.assert_allclose(tokens.mean((1, 2)), pooled, atol=1e-6)
    assert attention is None


def test_permuted_token_indices_permute_tokens(load_tiny_model):
    model, variables = load_tiny_model("dinov2_registers")
    indices = np.stack([np.random.default_rng(seed).permutation(15) for seed in range(2)])
    all_tokens = extract_features(model, variables, X).tokens.reshape(2, 15, 1, -1)
    tokens = extract_features(model, variables, X, token_indices=indices).tokens
    np.testing.assert_allclose(tokens, all_tokens[np.arange(2)[:, None], indices], atol=1e-5)


def test_dropped_patches_do_not_affect_features(load_tiny_model):
    model, variables = load_tiny_model("dinov2_registers")
    first_row = jnp.tile(jnp.arange(5), (2, 1))
    original, modified = (
        extract_features(model, variables, x, token_indices=first_row).pooled
        for x in (jnp.asarray(X), jnp.asarray(X).at[:, 8:].set(0))
    )
    np.testing.assert_array_equal(modified, original)


def test_token_indices_require_vit(load_tiny_model):
    with pytest.raises(dj.UserError, match="token_indices requires a ViT, got a ResNet"):
        extract_features(*load_tiny_model("resnet"), X, token_indices=np.zeros((2, 1), int))


def test_custom_model_is_rejected():
    with pytest.raises(dj.UserError, match=r"requires a model from dj\.models"):
        extract_features(LINEAR, {}, X)
