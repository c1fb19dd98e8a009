import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import (
    LINEAR,
    SMOOTH,
    make_function_model,
    make_image_batch,
    make_smooth_variables,
    make_tiny_cnn,
)
from reference import inputs

import dre_jax as dj
from dre_jax import inference

CAM_EXPLAINERS = [dj.grad_cam(), dj.grad_cam_plus_plus(), dj.hires_cam()]
INPUT_EXPLAINERS = [
    dj.input_gradient(),
    dj.gradient_x_input(),
    dj.smooth_grad(4),
    dj.integrated_gradients(4),
    dj.gradient_shap(4),
    dj.occlusion(),
    dj.rise(8),
]
NAMES = list(dj.explainers.EXPLAINERS)
RNG = np.random.default_rng(0)
REFERENCES = {
    "grad_cam_layer4": dj.grad_cam(),
    "grad_cam_layer3": dj.grad_cam("layer3"),
    "grad_cam_plus_plus": dj.grad_cam_plus_plus("layer3"),
    "hires_cam": dj.hires_cam("layer3"),
    "input_gradient": dj.input_gradient(),
    "gradient_x_input": dj.gradient_x_input(),
    "integrated_gradients": dj.integrated_gradients(8),
    "occlusion": dj.occlusion(32, 20),
}


@pytest.mark.parametrize("name", REFERENCES)
@pytest.mark.slow
def test_maps_match_captum_and_pytorch_grad_cam(shared_data, name):
    model, variables = dj.models.resnet18(weights="timm/resnet18.tv_in1k")
    stored = inputs.stored()
    maps = dj.explain(
        model, variables, inputs.photos(shared_data), REFERENCES[name], target=stored["labels"]
    )[:, ::2, ::2]
    for actual, expected in zip(maps, stored[name].astype(np.float32), strict=True):
        assert np.corrcoef(actual.ravel(), expected.ravel())[0, 1] > 0.999
        if name not in ("grad_cam_plus_plus", "hires_cam"):  # pytorch-grad-cam rescales its maps.
            assert actual.std() == pytest.approx(expected.std(), rel=0.01)


@pytest.mark.parametrize("explainer", CAM_EXPLAINERS + INPUT_EXPLAINERS, ids=NAMES)
class TestContract:
    def test_map_has_image_shape_and_is_independent_of_batch(self, explainer):
        x = RNG.random((3, 6, 9, 3))
        batch_maps = dj.explain(SMOOTH, make_smooth_variables(), x, explainer)
        assert batch_maps.shape == (3, 6, 9)
        assert np.ptp(batch_maps) > 0
        single_map = dj.explain(SMOOTH, make_smooth_variables(), x[2:], explainer)
        np.testing.assert_allclose(single_map, batch_maps[2:], atol=1e-5)

    @pytest.mark.slow
    def test_dre_consistency_has_finite_nonzero_gradient(self, explainer):
        def compute_consistency(params):
            return (
                dj.dre(explainer)
                .loss(SMOOTH, {"params": params}, make_image_batch(), (), 0, jax.random.key(0))[1]
                .terms["consistency"]
            )

        gradient = jax.jit(jax.grad(compute_consistency))(make_smooth_variables()["params"])[
            "trunk"
        ]
        assert np.isfinite(gradient).all()
        assert np.abs(gradient).max() > 0


WEIGHTS, INPUTS = RNG.normal(size=(5, 3)), RNG.random((4, 5))


@pytest.mark.parametrize(
    ("explainer", "expected"),
    [
        (dj.input_gradient(), WEIGHTS[:, 1] + 0 * INPUTS),
        (dj.smooth_grad(6), WEIGHTS[:, 1] + 0 * INPUTS),
        (dj.gradient_x_input(), WEIGHTS[:, 1] * INPUTS),
        (dj.integrated_gradients(3, baseline=0.5), WEIGHTS[:, 1] * (INPUTS - 0.5)),
        (dj.gradient_shap(4, noise=0.0), WEIGHTS[:, 1] * INPUTS),
        (dj.occlusion(), WEIGHTS[:, 1] * INPUTS),
    ],
)
def test_linear_model_has_closed_form_attributions(explainer, expected):
    np.testing.assert_allclose(
        dj.explain(LINEAR, {"params": {"head": WEIGHTS}}, INPUTS, explainer, target=1),
        expected,
        atol=1e-5,
    )


def test_sampling_explainers_converge_to_expectation():
    cubic = make_function_model(lambda p, x: x, lambda p, a: jnp.sum(a**3, -1, keepdims=True))
    actual = dj.explain(cubic, {"params": {}}, np.zeros((1, 4)), dj.smooth_grad(4000, noise=0.5))
    np.testing.assert_allclose(actual, 3 * 0.5**2, rtol=0.1)
    shap = dj.explain(
        cubic, {"params": {}}, np.full((1, 4), 2.0), dj.gradient_shap(4000, noise=0.0)
    )
    np.testing.assert_allclose(shap, 8, rtol=0.1)


def test_rise_maximum_is_at_only_weighted_pixel():
    head = np.zeros((14, 14, 1, 2))
    head[3, 10, 0, 1] = 3
    actual = dj.explain(
        LINEAR, {"params": {"head": head}}, np.ones((1, 14, 14, 1)), dj.rise(2000), target=1
    )[0]
    assert np.abs(np.subtract(np.unravel_index(actual.argmax(), actual.shape), (3, 10))).max() <= 1


def test_single_output_is_negated_only_for_class_zero():
    variables = {"params": {"head": WEIGHTS[:, :1]}}
    for target, sign in ((1, 1), (0, -1)):
        np.testing.assert_allclose(
            dj.explain(LINEAR, variables, INPUTS, target=target)[0], sign * WEIGHTS[:, 0], atol=1e-6
        )


def test_grad_cam_supports_one_spatial_axis():
    model = make_function_model(lambda p, x: x[:, ::2], lambda p, a: a.mean(1))
    assert dj.explain(model, {"params": {}}, RNG.random((2, 10, 3)), dj.grad_cam()).shape == (2, 10)


def test_completeness_error_decreases_with_steps():
    x, variables = make_image_batch().x, make_smooth_variables()

    def compute_max_error(steps):
        maps = dj.explain(SMOOTH, variables, x, dj.integrated_gradients(steps))
        return np.abs(dj.completeness_error(SMOOTH, variables, x, maps)).max()

    assert compute_max_error(1) > 1e-2
    assert compute_max_error(16) < 1e-4


@pytest.mark.parametrize(
    "factory", [dj.smooth_grad, dj.integrated_gradients, dj.gradient_shap, dj.rise]
)
@pytest.mark.slow
def test_memory_is_independent_of_sample_count(factory):
    model, variables = make_tiny_cnn()

    def measure_memory(samples):
        lowered = inference.explain_batch.lower(
            model, factory(samples), variables, np.zeros((4, 32, 32, 3), np.float32), None
        )
        return lowered.compile().memory_analysis().temp_size_in_bytes

    assert measure_memory(200) <= 1.01 * measure_memory(20)


@pytest.mark.parametrize("name", NAMES)
def test_registry_name_is_factory_name(name):
    assert dj.explainers.EXPLAINERS[name].factory().spec.name == name


def test_class_activation_map_of_table_raises_user_error():
    with pytest.raises(dj.UserError, match="gradient explainer"):
        dj.explain(LINEAR, {"params": {"head": WEIGHTS}}, INPUTS, dj.grad_cam())


def test_zero_steps_raise_user_error():
    with pytest.raises(dj.UserError, match="steps must be at least 1, got 0"):
        dj.integrated_gradients(0)
