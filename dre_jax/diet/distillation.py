"""The rounds of a distillation, as a state machine that can be saved between any two batches."""

import contextlib
import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from etils import epath
from jax import Array
from tqdm.auto import tqdm

from dre_jax import diet, inference
from dre_jax.core.errors import TrainingInterrupted
from dre_jax.core.types import Model, PyTree, Variables
from dre_jax.data.dataset import Dataset
from dre_jax.data.loaders import prefetch
from dre_jax.diet import Recipe, mask_inference
from dre_jax.diet import recipe as recipes
from dre_jax.runtime import sharding
from dre_jax.runtime.loop_context import LoopContext, open_loop_context
from dre_jax.runtime.metric_logger import LogRecord
from dre_jax.training import identity
from dre_jax.training.chunks import check_finite
from dre_jax.training.optimizers import make_optimizer
from dre_jax.training.validation_split import hold_out_validation

PREVIEW_COUNT = 6
"""The number of training examples whose masks are kept from every round, for the report."""

_VALIDATION_EXAMPLES = 192
_MIN_AGREEMENT, _MIN_MASKED_AGREEMENT = 0.97, 0.95

_mask_step = jax.jit(diet.mask_step, static_argnums=(0, 1), donate_argnames="table")
_model_step = jax.jit(diet.model_step, static_argnums=(0, 1), donate_argnames="optimizer_state")


class Distilled(NamedTuple):
    """The selected round's variables, and the recipe to pass with them to `fit_masks`.

    `masks` are those of the training examples after the last round, at their own resolution.
    `masks_by_round` holds the first few examples' after each round.
    """

    variables: Variables
    recipe: Recipe
    masks: np.ndarray
    masks_by_round: np.ndarray
    history: list[LogRecord]


class _Progress(NamedTuple):
    """The position of the loop. `losses` sums each of the last three epochs."""

    step: int = 0
    round: int = 1
    tuning_model: bool = False
    epoch: int = 0
    batch: int = 0
    losses: tuple[float, ...] = (np.nan, np.nan, 0.0)


class _DistillationState(NamedTuple):
    table: diet.MaskTable
    variables: Variables
    optimizer_state: PyTree
    masks_by_round: Array
    best: Variables


def score_round(record: LogRecord) -> float:
    """Scores a round: among those that meet the agreement thresholds, sparser masks rank higher.

    Rounds below the thresholds rank under all others, by how far they fall short.
    """
    margin = min(
        record["agreement"] - _MIN_AGREEMENT, record["masked_agreement"] - _MIN_MASKED_AGREEMENT
    )
    return 1 - record["kept"] if margin >= 0 else margin


def list_round_records(history: list[LogRecord]) -> list[LogRecord]:
    """Returns the validation record of each round, without the records of epoch losses."""
    return [record for record in history if "agreement" in record]


def _select_round(history: list[LogRecord], recipe: Recipe) -> int:
    return recipe.keep_round or max(list_round_records(history), key=score_round)["round"]


@dataclasses.dataclass
class _DistillationLoop:
    model: Model
    original: Variables
    data: Dataset
    validation: Dataset
    recipe: Recipe
    custom_mask_optimizer: optax.GradientTransformation | None
    model_optimizer: optax.GradientTransformation
    seed: int
    save_every: int
    context: LoopContext
    progress_bar: tqdm

    def __post_init__(self) -> None:
        self.mask_optimizer = self.custom_mask_optimizer or recipes.make_mask_optimizer(
            self.recipe.mask_optimizer,
            self.recipe.mask_learning_rate,
            self.recipe.mask_steps * self.recipe.mask_epochs,
        )
        self.eraser = mask_inference.make_eraser(self.recipe, bool(self.data.classes))
        self.reference = sharding.replicate(
            inference.predict_rows(self.model, self.original, self.data)
        )
        self.batch_size = sharding.round_up_to_devices(min(self.recipe.batch_size, len(self.data)))

    def restore(self) -> tuple[_DistillationState, _Progress]:
        shape = (len(self.data), *self.data.example_shape)
        table = diet.init_masks(shape, self.recipe.upsample, self.mask_optimizer)
        by_round = jnp.zeros((self.recipe.rounds, *table.masks[:PREVIEW_COUNT].shape))
        optimizer_state = self.model_optimizer.init(self.original["params"])
        state = _DistillationState(table, self.original, optimizer_state, by_round, self.original)
        saved = self.context.restore(self._make_checkpoint(sharding.replicate(state), _Progress()))
        return saved["state"], jax.tree.map(lambda a: a.item(), jax.device_get(saved["progress"]))

    def _make_checkpoint(self, state: _DistillationState, position: _Progress) -> dict[str, PyTree]:
        return {"state": state, "progress": sharding.replicate(jax.tree.map(jnp.asarray, position))}

    def save(self, state: _DistillationState, position: _Progress) -> None:
        should_stop = self.context.should_stop()
        self.context.save(position.step, self._make_checkpoint(state, position))
        if should_stop:
            raise TrainingInterrupted(f"Stopped and saved in round {position.round} of DiET.")

    def run_batch(
        self, state: _DistillationState, position: _Progress, x: Array, rows: Array
    ) -> tuple[_DistillationState, Array]:
        key = jax.random.fold_in(
            jax.random.key(self.seed), 2 * position.round + position.tuning_model
        )
        key = jax.random.fold_in(key, position.epoch)
        if position.tuning_model:
            variables, optimizer_state, loss = _model_step(
                self.model,
                self.model_optimizer,
                state.variables,
                state.optimizer_state,
                self.eraser,
                state.table.masks,
                self.reference,
                x,
                rows,
                jax.random.fold_in(key, position.batch),
            )
            return state._replace(variables=variables, optimizer_state=optimizer_state), loss
        table, loss = _mask_step(
            self.model,
            self.mask_optimizer,
            state.variables,
            self.eraser,
            state.table,
            x,
            rows,
            key,
            self.recipe.get_sparsity_weight(position.round),
            self.recipe.mask_steps,
        )
        return state._replace(table=table), loss

    def run_epoch(
        self, state: _DistillationState, position: _Progress
    ) -> tuple[_DistillationState, _Progress]:
        count, name = len(self.data), "model_loss" if position.tuning_model else "mask_loss"
        order = np.random.default_rng([self.seed, position.round, position.epoch]).permutation(
            count
        )
        # Padding repeats examples under row indices past the table's end, which the steps ignore.
        padding = count + np.arange(-count % self.batch_size)
        batches = np.concatenate([order, padding]).reshape(-1, self.batch_size)

        def read_batch(batch_index: int) -> tuple[np.ndarray, np.ndarray]:
            rows = batches[batch_index, sharding.get_host_slice(self.batch_size)]
            return self.data.inputs(rows % count), rows

        self.progress_bar.reset(len(batches))
        self.progress_bar.set_description(
            f"DiET round {position.round}, {name.split('_')[0]}, epoch {position.epoch + 1}"
        )
        self.progress_bar.update(position.batch)
        with contextlib.closing(
            prefetch(read_batch, range(position.batch, len(batches)))
        ) as stream:
            for batch in stream:
                if position.batch and (
                    position.step % self.save_every == 0 or self.context.should_stop()
                ):
                    self.save(state, position)
                state, loss = self.run_batch(state, position, *sharding.shard_batch(batch))
                check_finite({name: float(loss)}, position.step + 1)
                # Summed in float32, as it is saved, so that a resumed run takes the same decisions.
                losses = (*position.losses[:2], float(np.float32(position.losses[2] + float(loss))))
                position = position._replace(
                    step=position.step + 1, batch=position.batch + 1, losses=losses
                )
                self.progress_bar.update()
        self.context.log(
            {"step": position.step, "round": position.round, name: position.losses[2] / count}
        )
        return state, position

    def advance_phase(
        self, state: _DistillationState, position: _Progress
    ) -> tuple[_DistillationState, _Progress]:
        losses = [loss / len(self.data) for loss in position.losses]
        max_epochs = self.recipe.model_epochs if position.tuning_model else self.recipe.mask_epochs
        has_converged = (
            recipes.has_model_converged if position.tuning_model else recipes.have_masks_converged
        )
        if position.epoch + 1 < max_epochs and not has_converged(losses):
            return state, position._replace(
                epoch=position.epoch + 1, batch=0, losses=(*position.losses[1:], 0.0)
            )
        if position.tuning_model:
            return self.validate_round(state, position), _Progress(
                position.step, position.round + 1
            )
        masks = jnp.round(state.table.masks + self.recipe.get_rounding_offset(position.round))
        state = state._replace(
            table=diet.MaskTable(
                masks, sharding.replicate(jax.vmap(self.mask_optimizer.init)(masks))
            ),
            masks_by_round=state.masks_by_round.at[position.round - 1].set(masks[:PREVIEW_COUNT]),
        )
        return state, _Progress(position.step, position.round, tuning_model=True)

    def validate_round(self, state: _DistillationState, position: _Progress) -> _DistillationState:
        recipe = dataclasses.replace(self.recipe, keep_round=position.round)
        masks = mask_inference.fit_masks(
            self.model,
            state.variables,
            self.validation,
            recipe,
            classification=bool(self.data.classes),
            optimizer=self.custom_mask_optimizer,
        )
        agreement = mask_inference.measure_agreement(
            self.model, self.original, state.variables, self.validation, masks, recipe
        )
        means = {name: float(values.mean()) for name, values in agreement._asdict().items()}
        self.context.log({"step": position.step, "round": position.round, **means})
        is_best = _select_round(self.context.history, self.recipe) == position.round
        return state._replace(best=state.variables) if is_best else state


def distill(
    model: Model,
    variables: Variables,
    data: Dataset,
    recipe: Recipe | None = None,
    *,
    validation: Dataset | None = None,
    mask_optimizer: optax.GradientTransformation | None = None,
    model_optimizer: optax.GradientTransformation | None = None,
    seed: int = 0,
    workdir: epath.PathLike | None = None,
    save_every: int = 100,
    progress: bool = True,
) -> Distilled:
    """Tunes a trained model until it reproduces its predictions from a sparse mask of each input.

    After each round, masks are fitted on validation examples. Of the rounds that agree with the
    original model on 97% of clean and 95% of erased ones, the one with the sparsest masks is used.

    Example:
        >>> data = dj.data.scenes(per_site=5)
        >>> model, variables = dj.models.small_cnn(num_classes=6, width=4)
        >>> recipe = dj.diet.Recipe(rounds=1, mask_steps=2, test_steps=2)
        >>> tuned = dj.distill(model, variables, data, recipe, progress=False)
        >>> dj.fit_masks(model, tuned.variables, data[:3], tuned.recipe).shape
        (3, 32, 32)

    Args:
        validation: By default, a fifth of `data` is held out. Labels and masks are not used.
        mask_optimizer: Any optax optimizer, in place of the recipe's. Each mask has its own state.
        model_optimizer: Likewise, for the model.
        workdir: A directory for checkpoints and logs. If it holds a checkpoint, the run resumes,
            unless the data, the model, the recipe or the seed differs.
        save_every: The maximum number of batches between checkpoints.

    Returns:
        The tuned `variables` and the `recipe` to pass to `fit_masks`, the masks and the log.
    """
    if validation is None:
        data, validation = hold_out_validation(data, seed, workdir)
    inference.check_inputs(model, variables, validation)
    model = inference.prepare_model(model, variables, data, allow_unnamed_outputs=True)
    recipe = mask_inference.fit_fill_colors(recipe or Recipe(), data)
    run_identity = {**dataclasses.asdict(recipe), "data": data.identity, "seed": seed}
    if workdir:
        run_identity |= identity.describe_inputs(model, variables, data)
    with (
        open_loop_context(workdir, run_identity) as context,
        tqdm(
            disable=not (progress and sharding.is_primary_process()), mininterval=1
        ) as progress_bar,
    ):
        loop = _DistillationLoop(
            model,
            sharding.replicate(variables),
            data,
            validation.sample(_VALIDATION_EXAMPLES),
            recipe,
            mask_optimizer,
            model_optimizer or make_optimizer(recipe.model_learning_rate),
            seed,
            save_every,
            context,
            progress_bar,
        )
        state, position = loop.restore()
        while position.round <= recipe.rounds:
            state, position = loop.advance_phase(*loop.run_epoch(state, position))
            if position.epoch == 0 or position.step % save_every == 0 or context.should_stop():
                loop.save(state, position)
    selected_recipe = dataclasses.replace(recipe, keep_round=_select_round(context.history, recipe))
    masks, by_round = jax.device_get((state.table.masks, state.masks_by_round))
    return Distilled(state.best, selected_recipe, masks, by_round, context.history)
