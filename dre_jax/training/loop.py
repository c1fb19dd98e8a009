"""The training loop: head warm-up, train steps, validation and checkpoints."""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from etils import epath
from tqdm.auto import tqdm

from dre_jax import inference, methods
from dre_jax.augmentation.transforms import make_color_transform
from dre_jax.core.errors import TrainingInterrupted, UserError
from dre_jax.core.types import Method, Model, Transform, Variables
from dre_jax.data import loaders
from dre_jax.data.dataset import Dataset
from dre_jax.data.sampler import count_batch_domains
from dre_jax.runtime import sharding
from dre_jax.runtime.loop_context import LoopContext, open_loop_context
from dre_jax.runtime.metric_logger import LogRecord
from dre_jax.training import chunks, identity, linear_probe, selection
from dre_jax.training.options import TrainOptions
from dre_jax.training.step import init_state


class Fit(NamedTuple):
    """The selected variables, the step they are from, and the log of the run."""

    variables: Variables
    step: int
    history: list[LogRecord]


_compute_max_norm = jax.jit(lambda tree: optax.tree.norm(tree, ord="inf"))


def _open_batches(
    data: Dataset,
    options: TrainOptions,
    steps: range,
    method: Method,
    logit_offsets: np.ndarray | None = None,
) -> contextlib.closing:
    batch_size = options.batch_per_domain * count_batch_domains(data, options.domains_per_batch)
    return contextlib.closing(
        loaders.load_training_batches(
            data,
            options.batch_per_domain,
            steps,
            seed=options.seed,
            match_labels=options.match_labels,
            balance=options.balance,
            domains_per_batch=options.domains_per_batch,
            grouping=method.grouping,
            with_masks=method.needs_masks,
            logit_offsets=logit_offsets,
            block=sharding.get_host_slice(batch_size),
        )
    )


def _make_transform(data: Dataset, options: TrainOptions) -> Transform | None:
    return make_color_transform(data.jitter_colour, options.restyle if data.has_images else 0.0)


def _warm_up_head(
    model: Model, variables: Variables, data: Dataset, options: TrainOptions, context: LoopContext
) -> Variables:
    """Returns a copy of `variables` whose head is trained on the task loss."""
    method, steps = methods.erm(), range(options.head_steps)
    optimizer = linear_probe.make_head_optimizer(model, variables, options.head_learning_rate)
    program = chunks.make_chunk_program(
        "mesh", model, method, optimizer, transform=_make_transform(data, options)
    )
    state = sharding.replicate(init_state(variables, method, optimizer, num_domains=0))
    key, step_chunks = jax.random.key(options.seed), chunks.list_chunks(steps, len(steps))
    with _open_batches(data, options, steps, method) as batches:
        for state, _ in chunks.run_chunks(program, state, batches, key, step_chunks):  # noqa: B007, B020
            if context.should_stop():
                raise TrainingInterrupted("Stopped in the head warm-up, before the first step.")
    return state.variables


def run_training(
    model: Model,
    variables: Variables,
    data: Dataset,
    validation: Dataset,
    method: Method,
    optimizer: optax.GradientTransformation,
    options: TrainOptions,
    *,
    workdir: epath.PathLike | None,
    extra_identity: Mapping[str, Any],
    logit_offsets: np.ndarray | None = None,
    show_progress: bool = True,
) -> Fit:
    """Trains on `data` and selects on `validation`, resuming from `workdir` if it can.

    Args:
        extra_identity: What a checkpoint must match, besides the data, method and options.
        logit_offsets: The `Batch.logit_offset` of each example of `data`.
    """
    data, validation = inference.align_classes(model, variables, data, validation)
    model = inference.prepare_model(model, variables, data, allow_unnamed_outputs=True)
    selection.check_selection_metric(options.selection_metric, validation)
    num_domains = count_batch_domains(data, options.domains_per_batch)
    # Under pmap, each device needs examples of every domain.
    sharding.check_batch_divisible(
        options.batch_per_domain,
        1 if options.parallel == "pmap" else num_domains,
        options.micro_batches,
    )
    program = chunks.make_chunk_program(
        options.parallel,
        model,
        method,
        optimizer,
        transform=_make_transform(data, options),
        average_from=options.average_from or 0,
        average_power=options.average_power,
        micro_batches=options.micro_batches,
    )
    is_averaged = options.average_from is not None
    num_groups = loaders.count_groups(
        data, options.balance, options.domains_per_batch, method.grouping
    )
    state = init_state(variables, method, optimizer, num_groups, average=is_averaged)
    best = selection.BestCheckpoint(variables, jnp.int32(0), jnp.float32(-jnp.inf))
    run_identity = {
        **identity.describe_method(method),
        **identity.describe_options(options),
        "data": data.identity,
        **extra_identity,
    }
    with open_loop_context(workdir, run_identity) as context, contextlib.ExitStack() as stack:
        restored = context.restore(sharding.replicate({"state": state, "best": best}))
        state, best = restored["state"], restored["best"]
        steps = range(int(state.step), options.steps)
        if steps.start > steps.stop:
            raise UserError(
                f"steps must be at least {steps.start}, the step of the checkpoint in {workdir}, "
                f"got {steps.stop}."
            )
        if options.head_steps and steps.start == 0:
            state = state._replace(
                variables=_warm_up_head(model, variables, data, options, context)
            )
        batches = stack.enter_context(_open_batches(data, options, steps, method, logit_offsets))
        is_quiet = not (show_progress and sharding.is_primary_process())
        progress_bar = stack.enter_context(
            tqdm(total=steps.stop, initial=steps.start, disable=is_quiet, mininterval=1)
        )
        step_chunks = chunks.list_chunks(steps, options.eval_every)
        updates = chunks.run_chunks(
            program, state, batches, jax.random.key(options.seed), step_chunks
        )
        for chunk, (state, record) in zip(step_chunks, updates, strict=True):
            step = chunk.stop
            context.log(record)
            progress_bar.set_postfix(loss=f"{record['loss']:.3f}", refresh=False)
            progress_bar.update(len(chunk))
            should_validate = step % options.eval_every == 0 or step == options.steps
            should_stop = context.should_stop()
            if should_validate or should_stop:
                chunks.check_finite({"a weight": _compute_max_norm(state.variables)}, step)
                if should_validate:
                    candidate = state.average or state.variables
                    score, scores = selection.validate_model(model, candidate, validation, options)
                    context.log({"step": step, **scores})
                    best = selection.update_best(best, candidate, step, score)
                context.save(step, {"state": state, "best": best})
            if should_stop:
                raise TrainingInterrupted(f"Stopped and saved at step {step}.")
    return Fit(best.variables, int(best.step), context.history)
