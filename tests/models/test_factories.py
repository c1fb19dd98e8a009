import jax
import numpy as np
import pytest
from reference import inputs

import dre_jax as dj

RESNET18_WEIGHTS = "timm/resnet18.tv_in1k"


@pytest.mark.parametrize(
    "depth",
    [18, pytest.param(34, marks=pytest.mark.slow), pytest.param(50, marks=pytest.mark.slow)],
)
def test_resnet_logits_match_pytorch(depth):
    model, variables = getattr(dj.models, f"resnet{depth}")(weights=f"timm/resnet{depth}.tv_in1k")
    logits = dj.predict(model, variables, inputs.pattern(64, 80))
    np.testing.assert_allclose(logits, inputs.stored()[f"logits_resnet{depth}"], atol=1e-3)


@pytest.mark.slow
def test_vit_logits_match_pytorch():
    model, variables = dj.models.vit(weights="google/vit-base-patch16-224")
    logits = dj.predict(model, variables, inputs.pattern(224, 224)[:1])
    np.testing.assert_allclose(logits, inputs.stored()["logits_vit"], atol=1e-3)


def test_vit_width_must_divide_into_heads():
    with pytest.raises(dj.UserError, match="multiple of 64, got 100"):
        dj.models.vit(width=100, depth=1)


def test_bfloat16_approximates_float32_and_returns_float32(load_tiny_model):
    x = inputs.pattern(32, 32)
    for name in ("resnet", "dinov2", "convnext"):
        logits = dj.predict(*load_tiny_model(name, precision="bfloat16"), x)
        assert logits.dtype == np.float32
        assert 1e-4 < np.abs(logits - dj.predict(*load_tiny_model(name), x)).max() < 0.3


@pytest.mark.parametrize("name", ["resnet", "dinov2", "convnext"])
def test_highest_precision_applies_to_all_accelerator_products(load_tiny_model, name, monkeypatch):
    model, variables = load_tiny_model(name, precision="highest")
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    gradient_fn = jax.grad(lambda v: model.apply(v, inputs.pattern(32, 32))[0].sum())
    lines = jax.jit(gradient_fn).lower(variables).as_text().splitlines()
    products = [line for line in lines if "dot_general" in line or ".convolution" in line]
    assert products
    assert [line for line in products if "HIGHEST" not in line] == []


def test_unknown_precision_error_lists_choices():
    with pytest.raises(dj.UserError, match="float32, bfloat16, highest"):
        dj.models.mlp(features=2, outputs=2, precision="float16")


@pytest.mark.parametrize("live_batch_norm", [False, True])
def test_batch_stats_update_only_with_live_batch_norm(load_tiny_model, live_batch_norm):
    model, variables = load_tiny_model("resnet", live_batch_norm=live_batch_norm)
    _, state = jax.jit(lambda v, x: model.apply(v, x, train=True))(
        variables, inputs.pattern(32, 32)
    )
    before, after = (tree["batch_stats"]["conv1"]["mean"] for tree in (variables, state))
    assert bool((before != after).any()) == live_batch_norm
    assert model.repeatable != live_batch_norm
