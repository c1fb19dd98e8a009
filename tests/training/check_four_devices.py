"""Checks that need four devices, and so a process of their own."""

import jax
import numpy as np
import optax
import pytest
from helpers import SMOOTH, make_image_batch, make_smooth_variables, make_tiny_cnn

import dre_jax as dj
from dre_jax.runtime import sharding

dj.speed_up()
assert jax.device_count() == 4
key, method, optimizer, batch = jax.random.key(0), dj.dre(), optax.sgd(1.0), make_image_batch(24, 8)


def assert_close(first, second):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-5), first, second)


# A mesh gives the update of one device.
model, variables = make_tiny_cnn(3)
state = dj.init_state(variables, method, optimizer, 3)
step = jax.jit(dj.make_step(model, method, optimizer))
sharded = sharding.shard_batch(jax.device_get(batch))
assert len(sharded.x.sharding.device_set) == 4
assert_close(step(sharding.replicate(state), sharded, key), step(state, batch, key))

# pmap gives the mean of its shards' gradients.
state = dj.init_state(make_smooth_variables(), method, optimizer, 3)
shards = jax.tree.map(lambda a: a.reshape(4, -1, *a.shape[1:]), batch)
step = dj.make_step(SMOOTH, method, optimizer, axis_name="devices")
after, _ = jax.pmap(step, "devices", in_axes=(None, 0, None), out_axes=None)(state, shards, key)


@jax.jit
@jax.vmap
def compute_shard_gradients(device_index, shard):
    shard_key = jax.random.split(jax.random.fold_in(jax.random.fold_in(key, 0), device_index))[1]
    return jax.grad(lambda v: method.loss(SMOOTH, v, shard, (), 0, shard_key)[0])(state.variables)


expected = jax.tree.map(
    lambda v, g: v - g.mean(0), state.variables, compute_shard_gradients(np.arange(4), shards)
)
assert_close(after.variables, expected)

# The loop runs in both modes, and for a loss without pairs they agree.
data = dj.data.split(dj.data.scenes(20, 16), "new_site").train
options = {
    "steps": 4,
    "eval_every": 2,
    "batch_per_domain": 4,
    "optimizer": optax.sgd(0.1),
    "progress": False,
}
runs = [
    dj.fit(*make_tiny_cnn(), data, dj.erm(), parallel=parallel, **options)
    for parallel in ("mesh", "pmap")
]
assert_close(runs[0].variables, runs[1].variables)
with pytest.raises(dj.UserError, match="4 or 8"):
    dj.fit(*make_tiny_cnn(), data, batch_per_domain=6)
