import dataclasses

import jax
import numpy as np
import optax
from helpers import SMOOTH, make_image_batch, make_smooth_variables

import dre_jax as dj

KEY = jax.random.key(0)


def run_steps(count, method=None, batch=None, **options):
    method, optimizer = method or dj.erm(), optax.sgd(0.1)
    step = jax.jit(dj.make_step(SMOOTH, method, optimizer, **options))
    states = [dj.init_state(make_smooth_variables(), method, optimizer, 3, average=True)]
    for _ in range(count):
        states.append(step(states[-1], batch or make_image_batch(), KEY)[0])
    return [state.variables["params"] for state in states], states[-1].average["params"]


def test_average_power_weights_steps():
    params, average = run_steps(4, average_power=1.0)
    expected = np.average([p["head"] for p in params[1:]], 0, weights=[1, 2, 3, 4])
    np.testing.assert_allclose(average["head"], expected, atol=1e-6)


def test_average_is_mean_of_weights_after_start():
    params, average = run_steps(5, average_from=2)
    np.testing.assert_allclose(
        average["head"], np.mean([p["head"] for p in params[3:]], 0), atol=1e-6
    )


def test_micro_batches_match_full_batch_update():
    np.testing.assert_allclose(
        run_steps(1, micro_batches=2)[0][1]["trunk"], run_steps(1)[0][1]["trunk"], atol=1e-6
    )


def test_transform_receives_scaled_batch_with_its_mask():
    def erase_background(key, batch):
        return dataclasses.replace(batch, x=batch.x * batch.mask[..., None])

    batch = make_image_batch()
    mask = np.broadcast_to(np.arange(4) < 2, batch.x.shape[:-1])
    pixels = np.asarray(255 * batch.x, np.uint8)
    masked = dataclasses.replace(batch, x=pixels, mask=mask)
    erased = dataclasses.replace(batch, x=pixels * mask[..., None])
    np.testing.assert_allclose(
        run_steps(1, batch=masked, transform=erase_background)[0][1]["trunk"],
        run_steps(1, batch=erased)[0][1]["trunk"],
        atol=1e-6,
    )


def test_augment_transforms_inputs():
    doubled = dataclasses.replace(make_image_batch(), x=2 * make_image_batch().x)
    np.testing.assert_allclose(
        run_steps(1, augment=lambda key, x: 2 * x)[0][1]["trunk"],
        run_steps(1, batch=doubled)[0][1]["trunk"],
        atol=1e-6,
    )
