"""Runs the train steps between two logging points as one program on the devices."""

import functools
import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dre_jax.core.errors import UserError, lookup_choice
from dre_jax.core.types import Batch, TrainState
from dre_jax.runtime import sharding
from dre_jax.runtime.metric_logger import LogRecord
from dre_jax.training.step import StepFn, make_step

CHUNK_SIZE = 10
"""The maximum number of steps between two log records, and between two polls for SIGTERM."""


class ChunkProgram(NamedTuple):
    """A jitted `(state, batches, key, step_count) -> (state, terms)`.

    `batches` has a leading axis of `CHUNK_SIZE`, and `put_batches` moves it to the devices.
    """

    run: Any
    put_batches: Callable[[Batch], Batch]


def _loop_over_batches(step_fn: StepFn) -> Callable:
    step_fn = jax.jit(step_fn)  # So that the shape evaluation and the loop share one trace.

    def run_chunk(
        state: TrainState, batches: Batch, key: Array, step_count: Array
    ) -> tuple[TrainState, dict[str, Array]]:
        def run_step(index: Array | int, state: TrainState) -> tuple[TrainState, dict[str, Array]]:
            batch = jax.tree.map(lambda leaf: leaf[index], batches)
            # Without the barrier, XLA hoists and fuses across steps, which changes the rounding.
            return step_fn(*jax.lax.optimization_barrier((state, batch)), key)

        def body_fn(index: Array, carry: tuple) -> tuple:
            state, terms = run_step(index, carry[0])
            return state, jax.tree.map(lambda a, b: a.at[index].set(b), carry[1], terms)

        term_shapes = jax.eval_shape(functools.partial(run_step, 0), state)[1]
        terms = jax.tree.map(lambda term: jnp.zeros(CHUNK_SIZE, term.dtype), term_shapes)
        # The trip count is traced, so that a shorter chunk reuses the compiled program.
        return jax.lax.fori_loop(0, step_count, body_fn, (state, terms))

    return run_chunk


def _make_mesh_program(make_step_fn: Callable[..., StepFn]) -> ChunkProgram:
    run = jax.jit(
        _loop_over_batches(make_step_fn()),
        donate_argnums=0,
        out_shardings=sharding.get_replicated_sharding(),
    )
    return ChunkProgram(run, functools.partial(sharding.shard_batch, axis=1))


def _make_pmap_program(make_step_fn: Callable[..., StepFn]) -> ChunkProgram:
    if jax.process_count() > 1:
        raise UserError(f"parallel='pmap' requires one host, got {jax.process_count()}.")
    run_chunk = _loop_over_batches(make_step_fn(axis_name=sharding.BATCH_AXIS))

    def split_by_device(leaf: np.ndarray) -> np.ndarray:
        return leaf.reshape(CHUNK_SIZE, jax.device_count(), -1, *leaf.shape[2:]).swapaxes(0, 1)

    run = jax.pmap(run_chunk, sharding.BATCH_AXIS, in_axes=(None, 0, None, None), out_axes=None)
    return ChunkProgram(run, functools.partial(jax.tree.map, split_by_device))


def _build_program(parallel: str, *arguments: Any, **options: Any) -> ChunkProgram:
    builders = {"mesh": _make_mesh_program, "pmap": _make_pmap_program}
    make_program = lookup_choice("parallel", parallel, builders)
    return make_program(functools.partial(make_step, *arguments, **options))


make_chunk_program: Callable[..., ChunkProgram] = functools.lru_cache(16)(_build_program)
"""Returns the program of `make_step(*arguments, **options)`. Equal arguments share one."""


def check_finite(values: Mapping[str, Any], step: int) -> None:
    """Raises a `UserError` that names the `values` that are NaN or infinite."""
    if names := [name for name, value in values.items() if not np.isfinite(value)]:
        terms = ", ".join(name for name in names if name != "loss") or "loss"
        raise UserError(
            f"Training diverged at step {step}: {terms} is not finite. Lower the learning rate, "
            "and use a new workdir."
        )


def list_chunks(steps: range, eval_every: int) -> list[range]:
    """Splits `steps` at each multiple of `CHUNK_SIZE` and of `eval_every`."""
    ends = [end for end in steps[1:] if end % CHUNK_SIZE == 0 or end % eval_every == 0]
    boundaries = [steps.start, *ends, steps.stop] if steps else []
    return [range(start, stop) for start, stop in itertools.pairwise(boundaries)]


def _stack_batches(batches: Sequence[Batch]) -> Batch:
    padded = [*batches, *[batches[-1]] * (CHUNK_SIZE - len(batches))]
    return jax.tree.map(lambda *leaves: np.stack(leaves), *padded)


def run_chunks(
    program: ChunkProgram,
    state: TrainState,
    batches: Iterator[Batch],
    key: Array,
    chunks: Sequence[range],
) -> Iterator[tuple[TrainState, LogRecord]]:
    """Yields the state and the mean loss terms after each chunk.

    `seconds_per_step` includes waiting for input, but not compilation or the caller's own work.
    """
    inputs = (
        program.put_batches(_stack_batches(list(itertools.islice(batches, len(chunk)))))
        for chunk in chunks
    )
    stacked, run = next(inputs, None), None
    for chunk in chunks:
        step_count = np.int32(len(chunk))
        run = run or program.run.lower(state, stacked, key, step_count).compile()
        start_time = time.perf_counter()
        state, terms = run(state, stacked, key, step_count)
        stacked = next(inputs, None)  # Dispatch is asynchronous, so this overlaps with the chunk.
        terms = {name: values[: len(chunk)] for name, values in jax.device_get(terms).items()}
        seconds_per_step = (time.perf_counter() - start_time) / len(chunk)
        for index, step in enumerate(chunk):
            check_finite({name: values[index] for name, values in terms.items()}, step + 1)
        means = {name: float(np.mean(values)) for name, values in terms.items()}
        yield state, {"step": chunk.stop, **means, "seconds_per_step": seconds_per_step}
