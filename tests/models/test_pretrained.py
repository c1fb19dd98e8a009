import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import checkpoints, inputs

import dre_jax as dj

DESCRIPTIONS = checkpoints.get_descriptions()
REFERENCE = checkpoints.load_reference()
HUB_NAMES = [key.removesuffix(":outputs") for key in REFERENCE if "/" in key and ":outputs" in key]
FAMILIES = ["vit", "dinov2_registers", "clip", "siglip", "resnet", "convnext"]


def mark_slow_except(names, *fast_names):
    return [n if n in fast_names else pytest.param(n, marks=pytest.mark.slow) for n in names]


def compute_outputs(model, variables, x):
    return jax.jit(model.apply)(variables, x)[0]


@pytest.mark.parametrize("name", DESCRIPTIONS)
def test_tiny_checkpoint_outputs_match_pytorch(load_tiny_model, name):
    x = inputs.pattern(*DESCRIPTIONS[name]["image_size"])
    outputs = compute_outputs(*load_tiny_model(name), x)
    np.testing.assert_allclose(outputs, REFERENCE[f"{name}:outputs"], rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("name", mark_slow_except(HUB_NAMES, "facebook/dinov2-small"))
def test_hub_checkpoint_outputs_match_pytorch(name):
    outputs = compute_outputs(*dj.models.from_pretrained(name), inputs.pattern(112, 224))
    expected = REFERENCE[f"{name}:outputs"]
    np.testing.assert_allclose(outputs[:, : expected.shape[1]], expected, atol=1e-3)


@pytest.mark.parametrize("name", ["dinov2", "clip", "resnet"])
def test_num_classes_replaces_only_head(load_tiny_model, name):
    stored, replaced = (dict(load_tiny_model(name, num_classes=n)[1]["params"]) for n in (None, 3))
    assert replaced.pop("fc")["kernel"].shape[1] == 3
    stored.pop("fc", None)
    jax.tree.map(np.testing.assert_array_equal, replaced, stored)


def test_equal_arguments_return_equal_models(get_checkpoint_directory):
    first, second = (dj.models.from_pretrained(get_checkpoint_directory("vit"))[0] for _ in "12")
    assert first == second


def test_image_smaller_than_patch_is_rejected(load_tiny_model):
    with pytest.raises(dj.UserError, match="stride of 8 receives 4 x 16"):
        compute_outputs(*load_tiny_model("vit"), inputs.pattern(4, 16))


@pytest.mark.parametrize("name", [*FAMILIES, "clip_classifier", "siglip_classifier"])
@pytest.mark.slow
def test_grad_cam_varies_over_feature_grid(load_tiny_model, name):
    model, variables = load_tiny_model(name, num_classes=6)
    attribute_fn = jax.jit(dj.grad_cam().attribute, static_argnums=0)
    maps = attribute_fn(model, variables, inputs.pattern(32, 64)).maps
    assert maps.shape == ((2, 1, 2) if name == "resnet" else (2, 4, 8))
    assert np.ptp(maps[0]) > 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("explainer", dj.explainers.EXPLAINERS)
def test_explainer_returns_finite_nonconstant_maps(load_tiny_model, name, explainer):
    model, variables = load_tiny_model(name, num_classes=6)
    x = inputs.pattern(64, 64)
    maps = dj.explain(model, variables, x, getattr(dj, explainer)(), raw=True)
    assert np.isfinite(maps).all()
    assert np.ptp(maps) > 0


def compute_loss_gradients(method, model, variables):
    x = jax.random.uniform(jax.random.key(0), (4, 64, 64, 3))
    batch = dj.Batch(x, jnp.array([0, 0, 1, 1]), jnp.array([0, 1, 0, 1]), 2)

    def loss_fn(params):
        arguments = batch, method.init(2), jnp.array(1000), jax.random.key(1)
        return method.loss(model, {**variables, "params": params}, *arguments)

    return jax.jit(jax.grad(loss_fn, has_aux=True))(variables["params"])


@pytest.mark.parametrize("name", mark_slow_except(FAMILIES, "dinov2_registers"))
def test_dre_has_finite_gradients_and_consistency_term(load_tiny_model, name):
    gradients, aux = compute_loss_gradients(dj.dre(), *load_tiny_model(name, num_classes=6))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))
    assert aux.terms["consistency"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dinov2_registers", "siglip", "convnext"])
@pytest.mark.parametrize(
    "method", ["erm", "irm", "group_dro", "mixup", "coral", "vrex", "cgc", "dre_release"]
)
def test_method_has_finite_nonzero_gradients(load_tiny_model, name, method):
    model, variables = load_tiny_model(name, num_classes=6)
    gradients, _ = compute_loss_gradients(getattr(dj, method)(), model, variables)
    assert 0 < sum(np.abs(leaf).sum() for leaf in jax.tree.leaves(gradients)) < np.inf
