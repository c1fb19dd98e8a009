import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from reference import inputs

import dre_jax as dj
from dre_jax import metrics, tasks
from dre_jax.core import maps

KEY = jax.random.key(0)


def test_map_metrics_match_quantus():
    expected, (rendered_maps, masks) = inputs.stored(), inputs.maps_and_masks(96, 112)
    overlap = expected["quantus_rank_accuracy"]
    np.testing.assert_allclose(
        metrics.sparseness(rendered_maps), expected["quantus_sparseness"], atol=1e-4
    )
    np.testing.assert_allclose(
        metrics.energy_in_mask(rendered_maps, masks), expected["quantus_energy_in_mask"], atol=1e-5
    )
    np.testing.assert_array_equal(
        metrics.pointing_game(rendered_maps, masks), expected["quantus_pointing_game"]
    )
    np.testing.assert_allclose(
        metrics.iou(KEY, rendered_maps, masks), overlap / (2 - overlap), atol=1e-6
    )
    np.testing.assert_allclose(
        metrics.rank_correlation(rendered_maps[:1].round(1), rendered_maps[1:]),
        expected["quantus_rank_correlation"],
        atol=1e-5,
    )


def test_deletion_curve_matches_quantus_pixel_flipping(shared_data):
    model, variables = dj.models.resnet18(weights="timm/resnet18.tv_in1k")
    expected, x = inputs.stored(), inputs.photos(shared_data)[..., :1].repeat(3, -1)

    def compute_probability(x):
        return tasks.select_class(
            tasks.to_probabilities(model.apply(variables, x)[0]), expected["labels"]
        )

    ranks = maps.rank_pixels(KEY, inputs.maps_and_masks(96, 112)[0])
    curve = metrics.perturbation_outputs(compute_probability, x, 0 * x, ranks, [0.25, 0.5, 0.75, 1])
    np.testing.assert_allclose(curve, expected["quantus_deletion"], rtol=0.01)


def test_blur_matches_torchvision():
    np.testing.assert_allclose(
        metrics.blur(inputs.pattern(12, 14)), inputs.stored()["blur"], atol=1e-5
    )


@given(
    arrays(np.float32, (2, 4, 4), elements=st.floats(-1e4, 1e4, width=32)), arrays(bool, (2, 4, 4))
)
def test_scores_are_in_unit_interval(rendered_maps, masks):
    scores = [
        metrics.sparseness(rendered_maps),
        metrics.energy_in_mask(rendered_maps, masks),
        metrics.iou(KEY, rendered_maps, masks),
        metrics.pointing_game(rendered_maps, masks),
    ]
    scores.append(jnp.abs(metrics.rank_correlation(rendered_maps, rendered_maps[::-1])))
    assert np.all((np.array(scores) >= 0) & (np.array(scores) <= 1 + 1e-5))


@pytest.mark.parametrize("value", [0.0, 1.0, -1.0])
def test_constant_map_scores_no_better_than_chance(value):
    rendered_maps, masks = jnp.full((1, 40, 40), value), np.zeros((1, 40, 40), bool)
    masks[:, :10] = True  # The first pixels, which an unshuffled sort would rank highest.
    assert metrics.energy_in_mask(rendered_maps, masks) == (0.25 if value > 0 else 0)
    assert metrics.pointing_game(rendered_maps, masks) == 0.25
    assert metrics.iou(KEY, rendered_maps, masks)[0] == pytest.approx(0.25 / 1.75, abs=0.04)
    assert metrics.sparseness(rendered_maps) == pytest.approx(0, abs=1e-6)


def test_area_under_uses_trapezoidal_rule():
    assert metrics.area_under(np.array([0, 1, 1.0])) == 0.75


def test_scientific_consistency_is_cosine_similarity():
    cosine = metrics.scientific_consistency(np.array([1, 1.0]), np.array([0, -2.0]))
    assert cosine == pytest.approx(-(0.5**0.5))


def test_relative_change_is_ratio_of_norms():
    change = metrics.relative_change(jnp.array([[3.0, 4]]), jnp.array([[3.0, 5]]))
    assert change[0] == pytest.approx(0.2)


def test_consistency_is_distance_to_mixed_maps():
    first, second = jnp.eye(2)[:, None]
    assert metrics.consistency(first, second, first, jnp.array([0.75])) == 0.25


def test_confusion_has_row_for_each_true_class():
    counts = metrics.confusion(np.array([0, 0, 0, 1]), np.array([0, 0, 1, 1]), 3)
    assert counts.tolist() == [[2, 1, 0], [0, 1, 0], [0, 0, 0]]


def test_macro_f1_ignores_classes_without_examples():
    counts = np.array([[2, 1, 0], [0, 1, 0], [0, 0, 0]])
    assert metrics.macro_f1(counts) == pytest.approx((0.8 + 2 / 3) / 2)


@pytest.mark.parametrize(
    ("metric", "shapes"),
    [
        (metrics.area_under, [(2, 1)]),
        (metrics.consistency, [(2, 3), (2, 3), (2, 3), (3,)]),
        (metrics.energy_in_mask, [(2, 3), (2, 1)]),
        (metrics.macro_f1, [(2, 3)]),
        (metrics.pointing_game, [(2, 3), (2, 1)]),
        (metrics.predicted_classes, [(2, 3, 4)]),
        (metrics.rank_correlation, [(2, 3), (2, 1)]),
        (metrics.relative_change, [(2, 3), (2, 1)]),
        (metrics.scientific_consistency, [(2, 3), (2,)]),
        (metrics.sparseness, [(2,)]),
        (metrics.task_scores, [(2, 1), (2, 1)]),
    ],
)
def test_invalid_shapes_are_rejected(metric, shapes):
    with pytest.raises(AssertionError, match="Chex"):
        metric(*map(np.ones, shapes))
