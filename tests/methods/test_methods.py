"""Every method passes one contract, and matches its formula as written out here in NumPy."""

import dataclasses
import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import SMOOTH, make_function_model, make_image_batch, make_smooth_variables
from jax.flatten_util import ravel_pytree

import dre_jax as dj
from dre_jax.augmentation import color
from dre_jax.augmentation.geometric import sample_windows
from dre_jax.core import pairing
from dre_jax.methods import METHODS
from dre_jax.methods.mixup import sample_domain_pairs

KEY = jax.random.key(3)
FACTORIES = {spec.factory.__name__: spec.factory for spec in METHODS.values() if spec.factory}
MASKS = np.random.default_rng(2).random((12, 4, 4)) < 0.6
MASKS[3] = False  # An example without an annotation.


@pytest.mark.parametrize("name", FACTORIES)
class TestContract:
    @pytest.mark.slow
    def test_loss_decreases_and_compiles_once(self, name):
        method, optimizer, traces = FACTORIES[name](), optax.adam(0.03), []
        step = dj.make_step(SMOOTH, method, optimizer)
        jitted = jax.jit(lambda *a: (traces.append(1), step(*a))[1], donate_argnums=0)
        state, losses = dj.init_state(make_smooth_variables(), method, optimizer, 3), []
        batch = make_image_batch()
        batch = dataclasses.replace(batch, x=batch.x + jnp.eye(3)[batch.y, None, None], mask=MASKS)
        for _ in range(40):
            state, terms = jitted(state, batch, KEY)
            losses.append(terms["task"])
        assert np.mean(losses[-5:]) < 0.8 * np.mean(losses[:5]) and len(traces) == 1

    @pytest.mark.slow
    def test_gradient_is_finite_for_one_domain_of_zeros(self, name):
        method = FACTORIES[name]()
        batch = dj.Batch(
            jnp.zeros((4, 4, 4, 3)), jnp.arange(4) % 3, jnp.zeros(4, int), 1, MASKS[:4]
        )
        gradient, aux = jax.jit(
            jax.grad(lambda v: method.loss(SMOOTH, v, batch, method.init(1), 0, KEY), has_aux=True)
        )(make_smooth_variables())
        assert np.isfinite(ravel_pytree((gradient, aux.terms))[0]).all()

    @pytest.mark.parametrize("dense", [False, True])
    @pytest.mark.slow
    def test_regression_runs_or_is_refused(self, name, dense):
        method, x = (
            FACTORIES[name](),
            jax.random.normal(KEY, (12, 4, 4, 3) if dense else (12, 3)),
        )
        y = x[..., 0].at[:, 0].set(jnp.nan) if dense else x[:, 0]
        model = make_function_model(lambda params, x: x, lambda params, a: a @ params["head"])
        arguments = (
            model,
            {"params": {"head": jnp.ones((3, 1))}},
            dj.Batch(x, y, jnp.arange(12) % 3, 3),
            method.init(3),
            0,
            KEY,
        )
        if name in ("cgc", "dre_release", "dre_masked", "guided"):
            with pytest.raises(dj.UserError, match="classifies images only"):
                method.loss(*arguments)
        else:
            assert 0 < jax.jit(method.loss, static_argnums=0)(*arguments)[0] < np.inf


def run_forward(params, x):
    a = np.tanh(x @ params["trunk"])
    return a, (a + a**2).mean((1, 2)) @ params["head"]


def softmax(z):
    return np.exp(z) / np.exp(z).sum(-1, keepdims=True)


def compute_cross_entropy(params, x, y):
    return -np.log(softmax(run_forward(params, x)[1])[np.arange(len(y)), y])


def compute_layer_gradient(params, x, y):
    a = run_forward(params, x)[0]
    return a, (1 + 2 * a) * params["head"].T[y][:, None, None] / a[0, ..., 0].size


def compute_scaled_cam(params, x, y, weights_from=None):
    weights = compute_layer_gradient(weights_from or params, x, y)[1].mean((1, 2), keepdims=True)
    cam = (weights * run_forward(params, x)[0]).sum(-1)
    low, high = cam.min((1, 2), keepdims=True), cam.max((1, 2), keepdims=True)
    return (cam - low) / (high - low)


def compute_risks(params, batch):
    return np.array(
        [
            compute_cross_entropy(params, batch.x, batch.y)[batch.domain == d].mean()
            for d in range(3)
        ]
    )


def mix_pairs(t, first, second):
    t = np.asarray(t).reshape(-1, *[1] * (first.ndim - 1))
    return t * first + (1 - t) * second


def compute_irm_loss(params, batch, initial_params, weight=100):
    z = run_forward(params, batch.x)[1]
    derivatives = (softmax(z) * z).sum(-1) - z[np.arange(len(z)), batch.y]
    by_domain = [derivatives[batch.domain == d] for d in range(3)]
    return compute_risks(params, batch).mean() + weight * np.mean(
        [s[::2].mean() * s[1::2].mean() for s in by_domain]
    )


def compute_coral_loss(params, batch, initial_params):
    features = [run_forward(params, batch.x)[0].mean((1, 2))[batch.domain == d] for d in range(3)]
    distances = [
        np.mean((f.mean(0) - g.mean(0)) ** 2) + np.mean((np.cov(f.T) - np.cov(g.T)) ** 2)
        for f, g in itertools.combinations(features, 2)
    ]
    return compute_risks(params, batch).mean() + np.mean(distances)


def compute_mixup_loss(params, batch, initial_params):
    partners, t = map(np.asarray, sample_domain_pairs(jax.random.split(KEY)[0], batch, 0.2))
    assert sorted(partners) == list(range(12)) and np.all(batch.domain[partners] != batch.domain)
    assert all(
        len({*zip(t[batch.domain == d], batch.domain[partners][batch.domain == d], strict=True)})
        == 1
        for d in range(3)
    )
    mixed = mix_pairs(t, batch.x, batch.x[partners])
    return np.mean(
        mix_pairs(
            t,
            compute_cross_entropy(params, mixed, batch.y),
            compute_cross_entropy(params, mixed, batch.y[partners]),
        )
    )


def crop(images, windows):
    """Bilinear sampling at the centers of the window's pixels."""
    views = []
    for image, corner, size, flip in zip(images, *map(np.asarray, windows), strict=True):
        for axis, side in enumerate(image.shape[:2]):
            coordinates = corner[axis] * side + (np.arange(side) + 0.5) * size[axis] - 0.5
            image = np.apply_along_axis(
                lambda line, at=coordinates: np.interp(at, np.arange(len(line)), line), axis, image
            )
        views.append(image[:, ::-1] if flip else image)
    return np.stack(views)


def compute_cgc_loss(params, batch, initial_params):
    first, second = (sample_windows(key, 12) for key in jax.random.split(KEY, 5)[:2])
    predicted = run_forward(params, batch.x)[1].argmax(-1)

    def compute_cam(x):
        return np.maximum(np.prod(compute_layer_gradient(params, x, predicted), 0).sum(-1), 0)

    queries, positives = (
        m.reshape(12, -1) / (np.linalg.norm(m, axis=(1, 2))[:, None] + 1e-300)
        for m in (compute_cam(crop(batch.x, first)), crop(compute_cam(batch.x), first))
    )
    contrastive = [
        -np.log(softmax(np.array([q @ positives[n], *np.delete(queries, n, 0) @ q]) / 0.5)[0])
        for n, q in enumerate(queries)
    ]
    task = sum(
        compute_cross_entropy(params, x, batch.y).mean()
        for x in (batch.x, crop(batch.x, first), crop(batch.x, second))
    )
    return task + 0.5 * np.mean(contrastive)


def compute_dre_loss(params, batch, initial_params, distance="l1"):
    partner_key, order_key, mix_key, _ = jax.random.split(KEY, 4)
    partners = np.asarray(
        pairing.sample_partners(partner_key, pairing.find_eligible_partners(batch.y, batch.domain))[
            0
        ]
    )
    rows = np.argsort(jax.random.uniform(order_key, (12,)))
    t, others = pairing.sample_mixing_weights(mix_key, 12, 0.2)[0], partners[rows]
    mixed, clean = (
        mix_pairs(t, batch.x[rows], batch.x[others]),
        compute_scaled_cam(params, batch.x, batch.y),
    )
    actual, expected = (
        compute_scaled_cam(params, mixed, batch.y[rows]).reshape(12, -1),
        mix_pairs(t, clean[rows], clean[others]).reshape(12, -1),
    )
    distance_value = (
        np.abs(actual - expected).mean()
        if distance == "l1"
        else np.sum(softmax(expected) * np.log(softmax(expected) / softmax(actual))) / 12
    )
    return (
        compute_cross_entropy(params, batch.x, batch.y).mean()
        + distance_value
        + 0.5 * clean.mean()
        + 0.1 * compute_cross_entropy(params, mixed, batch.y[rows]).mean()
    )


def compute_release_loss(params, batch, initial_params):
    partner_key, mix_key, _, _ = jax.random.split(KEY, 4)
    partners, t = (
        np.asarray(pairing.shuffle_within_label(partner_key, batch.y)),
        pairing.sample_mixing_weights(mix_key, 12, 0.2)[0],
    )
    mixed = mix_pairs(t, batch.x, batch.x[partners])
    clean, of_mixed = (
        compute_scaled_cam(params, x, batch.y, weights_from=initial_params)
        for x in (batch.x, mixed)
    )
    distances = np.abs(of_mixed - mix_pairs(t, clean, clean[partners])).mean((1, 2))
    example_losses = (
        distances
        + 0.5 * (clean.max(1) + of_mixed.max(1)).mean(1) / 2
        + 0.1 * compute_cross_entropy(params, mixed, batch.y)
    )
    return (
        compute_cross_entropy(params, batch.x, batch.y).mean()
        + sum(example_losses[batch.y == c].mean() for c in set(batch.y)) / 3
    )


def compute_masked_loss(params, batch, initial_params):
    has_mask = MASKS.any((1, 2))
    is_eligible = has_mask[:, None] & has_mask & ~np.eye(12, dtype=bool)
    donors = np.asarray(pairing.sample_partners(jax.random.split(KEY, 3)[0], is_eligible)[0])
    swapped = []
    for x, mask, donor in zip(batch.x, MASKS, donors, strict=True):
        background = batch.x[donor].copy()
        background[MASKS[donor]] = background[~MASKS[donor]].mean(0)
        swapped.append(np.where(mask[..., None], x, background))
    images = batch.x, np.stack(swapped)
    logits, swapped_logits = (run_forward(params, x)[1] for x in images)
    cams, swapped_cams = (compute_scaled_cam(params, x, batch.y) for x in images)
    pair_losses = (
        0.5 * compute_cross_entropy(params, images[1], batch.y)
        + 2 * np.var(logits - swapped_logits, -1)
        + 3 * np.abs(cams - swapped_cams).mean((1, 2))
    )
    task = -np.log(softmax(logits + batch.logit_offset)[np.arange(12), batch.y])
    return task.mean() + pair_losses[has_mask].mean()


def compute_guided_loss(params, batch, initial_params):
    activations, gradient = compute_layer_gradient(params, batch.x, batch.y)
    cams = np.maximum((gradient.mean((1, 2), keepdims=True) * activations).sum(-1), 0)
    energies = (cams * MASKS).sum((1, 2)) / np.maximum(cams.sum((1, 2)), 1e-300)
    task = compute_cross_entropy(params, batch.x, batch.y).mean()
    return task + 2 * (1 - energies)[MASKS.any((1, 2))].mean()


FORMULAS = {
    "dre_masked": (
        dj.dre_masked(
            consistency=2.0, map_consistency=3.0, counterfactual_task=0.5, counterfactual_share=1.0
        ),
        0,
        compute_masked_loss,
    ),
    "guided": (dj.guided(weight=2.0), 0, compute_guided_loss),
    "erm": (
        dj.erm(),
        0,
        lambda params, batch, initial_params: compute_cross_entropy(
            params, batch.x, batch.y
        ).mean(),
    ),
    "irm early": (
        dj.irm(),
        499,
        lambda params, batch, initial_params: compute_irm_loss(params, batch, initial_params, 1),
    ),
    "irm late": (dj.irm(), 500, compute_irm_loss),
    "vrex early": (
        dj.vrex(),
        499,
        lambda params, batch, initial_params: (
            compute_risks(params, batch).mean() + compute_risks(params, batch).var()
        ),
    ),
    "vrex late": (
        dj.vrex(),
        500,
        lambda params, batch, initial_params: (
            compute_risks(params, batch).mean() + 10 * compute_risks(params, batch).var()
        ),
    ),
    "group_dro": (
        dj.group_dro(eta=0.5),
        0,
        lambda params, batch, initial_params: (
            softmax(0.5 * compute_risks(initial_params, batch)) @ compute_risks(params, batch)
        ),
    ),
    "coral": (dj.coral(), 0, compute_coral_loss),
    "mixup": (dj.mixup(), 0, compute_mixup_loss),
    "cgc": (dj.cgc(), 0, compute_cgc_loss),
    "dre": (dj.dre(mixed_share=1.0, shift=0.0), 0, compute_dre_loss),
    "dre kl": (
        dj.dre(mixed_share=1.0, shift=0.0, distance="kl"),
        0,
        lambda params, batch, initial_params: compute_dre_loss(params, batch, initial_params, "kl"),
    ),
    "dre_release": (dj.dre_release(), 0, compute_release_loss),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_loss_matches_formula_and_gradient_matches_finite_differences(float64, name):
    method, step, formula = FORMULAS[name]
    batch = make_image_batch()
    batch = dataclasses.replace(batch, y=jnp.array([0, 0, 1, 1, 2, 2, 0, 1, 1, 1, 0, 0]))
    offsets = np.random.default_rng(0).normal(size=(12, 3))
    batch = dataclasses.replace(batch, mask=MASKS, logit_offset=offsets)
    flat, unravel = ravel_pytree(make_smooth_variables()["params"])
    loss, gradient = jax.jit(
        jax.value_and_grad(
            lambda flat: method.loss(
                SMOOTH, {"params": unravel(flat)}, batch, method.init(3), step, KEY
            )[0]
        )
    )(flat)

    def compute_expected(point):
        return formula(*jax.device_get((unravel(point), batch, unravel(flat))))

    assert loss == pytest.approx(compute_expected(flat), rel=1e-6)
    differences = [
        (compute_expected(flat + h) - compute_expected(flat - h)) / 2e-6
        for h in 1e-6 * np.eye(len(flat))
    ]
    np.testing.assert_allclose(gradient, differences, rtol=1e-4, atol=1e-5)


def test_group_dro_accumulates_weights():
    method, variables, batch = dj.group_dro(eta=0.5), make_smooth_variables(), make_image_batch()
    state = method.init(3)
    for _ in range(2):
        state = method.loss(SMOOTH, variables, batch, state, 0, KEY)[1].method_state
    expected = softmax(2 * 0.5 * compute_risks(*jax.device_get((variables["params"], batch))))
    np.testing.assert_allclose(np.exp(state), expected, rtol=1e-5)


@pytest.mark.parametrize("factory", [dj.irm, dj.vrex])
def test_optimizer_resets_when_penalty_weight_changes(factory):
    method, optimizer = factory(anneal_steps=2), optax.adam(0.01)
    step, state = (
        jax.jit(dj.make_step(SMOOTH, method, optimizer)),
        dj.init_state(make_smooth_variables(), method, optimizer, 3),
    )
    counts, updates = [], []
    for _ in range(4):
        before, (state, _) = state, step(state, make_image_batch(), KEY)
        counts.append(int(state.optimizer_state[0].count))
        updates.append(
            np.abs(state.variables["params"]["head"] - before.variables["params"]["head"])
        )
    assert counts == [1, 2, 1, 2]
    np.testing.assert_allclose(updates[2], 0.01, rtol=1e-3)  # Adam's first step is its rate.


@pytest.mark.slow
def test_importance_sampling_is_unbiased():
    variables, batch = make_smooth_variables(), make_image_batch()

    def estimate_terms(method):
        def sample_terms(key):
            gradient, aux = jax.grad(
                lambda v: method.loss(SMOOTH, v, batch, (), 0, key), has_aux=True
            )(variables)
            return jnp.array(
                [aux.terms["consistency"], aux.terms["mixed_task"], *gradient["params"]["trunk"][0]]
            )

        draws = jax.jit(jax.vmap(sample_terms))(jax.random.split(KEY, 4000))
        return draws.mean(0), draws.std(0) / np.sqrt(len(draws))

    (plain, plain_error), (weighted, error) = (
        estimate_terms(dj.dre(mixed_share=1.0, shift=0.0)),
        estimate_terms(dj.dre()),
    )
    assert np.all(np.abs(plain - weighted) < 4 * np.hypot(plain_error, error))
    assert error[0] < 0.02 * plain[0]


def test_dre_without_pairs_equals_erm():
    batch = dataclasses.replace(make_image_batch(), y=jnp.arange(12) % 3)
    loss, aux = dj.dre().loss(SMOOTH, make_smooth_variables(), batch, (), 0, KEY)
    assert aux.terms["paired"] == 0 and loss == aux.terms["task"]


@pytest.mark.parametrize("explainer", [dj.grad_cam(), dj.input_gradient()])
def test_dre_runs_backbone_on_one_and_a_half_batches(explainer):
    rows = []

    def split(variables, x, **options):
        rows.append(len(x))
        return SMOOTH.split(variables, x, **options)

    jax.eval_shape(
        lambda: dj.dre(explainer).loss(
            dj.Model(None, split, True), make_smooth_variables(), make_image_batch(), (), 0, KEY
        )
    )
    assert rows == [18]


def test_joint_pass_matches_separate_passes():
    def compute_loss(model):
        return dj.dre(shift=0.0).loss(
            model, make_smooth_variables(), make_image_batch(), (), 0, KEY
        )[0]

    np.testing.assert_allclose(
        compute_loss(SMOOTH), compute_loss(SMOOTH._replace(repeatable=False)), rtol=1e-6
    )


def test_gpu_dre_step_has_erm_convolutions_and_no_host_callback(monkeypatch):
    model, variables = dj.models.resnet18(num_classes=3, live_batch_norm=False)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")

    def lower_step(method):
        optimizer = optax.sgd(0.1)
        step = jax.jit(dj.make_step(model, method, optimizer, augment=color.jitter_color))
        state = jax.eval_shape(lambda: dj.init_state(variables, method, optimizer, 3))
        return step.trace(state, make_image_batch(side=64), KEY).lower(lowering_platforms=("cuda",))

    erm, dre = (lower_step(method).as_text() for method in (dj.erm(), dj.dre()))
    # Twenty layers, each with a forward pass and two gradients, except that of the image.
    assert erm.count("stablehlo.convolution") == dre.count("stablehlo.convolution") == 59
    assert not re.search("callback|infeed|outfeed|stablehlo.send|stablehlo.recv", dre)


def test_irm_refuses_one_example_per_domain():
    with pytest.raises(dj.UserError, match="batch_per_domain of at least 2"):
        dj.irm().loss(SMOOTH, make_smooth_variables(), make_image_batch(3), (), 0, KEY)


@pytest.mark.parametrize("name", ["irm", "vrex", "coral"])
def test_absent_domain_does_not_change_loss(name):
    def compute_loss(num_domains):
        batch = dataclasses.replace(make_image_batch(), num_domains=num_domains)
        loss_fn = jax.jit(FACTORIES[name]().loss, static_argnums=0)
        return float(loss_fn(SMOOTH, make_smooth_variables(), batch, (), 0, KEY)[0])

    assert compute_loss(5) == pytest.approx(compute_loss(3), rel=1e-5)
