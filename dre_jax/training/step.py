"""The train step that all methods share."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import Array

from dre_jax import tasks
from dre_jax.augmentation.transforms import chain, transform_inputs
from dre_jax.core.types import (
    Augment,
    Aux,
    Batch,
    Method,
    Model,
    PyTree,
    TrainState,
    Transform,
    Variables,
)

StepFn = Callable[[TrainState, Batch, Array], tuple[TrainState, dict[str, Array]]]


def init_state(
    variables: Variables,
    method: Method,
    optimizer: optax.GradientTransformation,
    num_domains: int,
    *,
    average: bool = False,
) -> TrainState:
    """Returns the state before the first step. It copies `variables`, so it is safe to donate."""
    return TrainState(
        step=jnp.zeros((), jnp.int32),
        variables=jax.tree.map(jnp.array, variables),
        optimizer_state=optimizer.init(variables["params"]),
        method_state=method.init(num_domains),
        average=jax.tree.map(jnp.array, variables) if average else None,
    )


def _average_micro_batches(
    function: Callable[[Batch, Array], PyTree], batch: Batch, key: Array, count: int
) -> PyTree:
    # `optax.microbatch` is strided. Domains alternate by row, so it would leave DRE no pairs.
    if count == 1:
        return function(batch, key)

    def accumulate(total: PyTree, micro_batch: tuple[Batch, Array]) -> tuple[PyTree, None]:
        return jax.tree.map(
            lambda t, v: (t + v / count).astype(t.dtype), total, function(*micro_batch)
        ), None

    parts = (
        jax.tree.map(lambda a: a.reshape(count, -1, *a.shape[1:]), batch),
        jax.random.split(key, count),
    )
    shapes = jax.eval_shape(function, *jax.tree.map(lambda a: a[0], parts))
    return jax.lax.scan(accumulate, jax.tree.map(jnp.zeros_like, shapes), parts)[0]


def make_step(
    model: Model,
    method: Method,
    optimizer: optax.GradientTransformation,
    *,
    augment: Augment | None = None,
    transform: Transform | None = None,
    average_from: int = 0,
    average_power: float = 0.0,
    micro_batches: int = 1,
    axis_name: str | None = None,
) -> StepFn:
    """Returns the pure function `step(state, batch, key) -> (state, loss terms)`.

    Pass the same `key` at every step: the step number is folded into it.

    Example:
        >>> model, variables = dj.models.small_cnn(num_classes=2)
        >>> method, optimizer = dj.dre(), optax.adam(1e-3)
        >>> state = dj.init_state(variables, method, optimizer, num_domains=2)
        >>> step = jax.jit(dj.make_step(model, method, optimizer), donate_argnums=0)
        >>> y, domain = jnp.array([0, 0, 1, 1]), jnp.array([0, 1, 0, 1])
        >>> batch = dj.Batch(jnp.ones((4, 16, 16, 3)), y, domain, num_domains=2)
        >>> state, terms = step(state, batch, jax.random.key(0))
        >>> sorted(terms)
        ['consistency', 'loss', 'mixed_task', 'paired', 'sparsity', 'task']

    Args:
        augment: A function `(key, x) -> x`, run on the device.
        transform: A function `(key, batch) -> batch`, which runs after `augment` and can
            transform `batch.mask` together with `batch.x`.
        average_from: If the state holds an average, it covers the weights after this many steps.
        average_power: The `t`-th weights in the average count about as `t ** average_power`.
        micro_batches: Averages the gradients of this many consecutive parts of the batch, in
            that much less memory. Each part needs every domain, and pairs within itself.
        axis_name: The axis of an enclosing `jax.pmap`. Each device pairs within its own shard.
    """
    transforms = [transform_inputs(augment)] if augment else []
    transforms += [transform] if transform else []

    def step_fn(state: TrainState, batch: Batch, key: Array) -> tuple[TrainState, dict[str, Array]]:
        key = jax.random.fold_in(key, state.step)
        if axis_name is not None:
            key = jax.random.fold_in(key, jax.lax.axis_index(axis_name))
        augment_key, loss_key = jax.random.split(key)
        batch = dataclasses.replace(batch, x=tasks.scale_pixels(batch.x))
        if transforms:
            batch = chain(*transforms)(augment_key, batch)

        def loss_fn(params: PyTree, batch: Batch, key: Array) -> tuple[Array, Aux]:
            variables = {**state.variables, "params": params}
            return method.loss(model, variables, batch, state.method_state, state.step, key)

        params = state.variables["params"]
        grad_fn = functools.partial(jax.value_and_grad(loss_fn, has_aux=True), params)
        (loss, aux), grads = _average_micro_batches(grad_fn, batch, loss_key, micro_batches)
        if axis_name is not None:
            loss, aux, grads = jax.lax.pmean((loss, aux, grads), axis_name)

        optimizer_state = state.optimizer_state
        if method.restart_step is not None:
            should_restart = state.step == method.restart_step
            optimizer_state = optax.tree.where(
                should_restart, optimizer.init(params), optimizer_state
            )
        updates, optimizer_state = optimizer.update(grads, optimizer_state, params)
        params = optax.apply_updates(params, updates)
        variables = {**state.variables, **aux.model_state, "params": params}
        average = state.average
        if average is not None:
            averaged_count = jnp.maximum(state.step - average_from, 0)
            step_size = (average_power + 1) / (averaged_count + average_power + 1)
            average = optax.tree.cast_like(
                optax.incremental_update(variables, average, step_size), average
            )
        new_state = TrainState(
            state.step + 1, variables, optimizer_state, aux.method_state, average
        )
        return new_state, {"loss": loss, **aux.terms}

    return step_fn
