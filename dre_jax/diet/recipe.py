"""DiET's settings, schedules and stopping rules."""

import dataclasses
import functools
from collections.abc import Sequence

import optax

from dre_jax.core.errors import UserError, check_at_least, lookup_choice

_SPARSITY_SCHEDULE = (1.0, 0.82, 0.64, 0.46, 0.28)
_ROUNDING_OFFSETS = (0.4, 0.32, 0.24, 0.16, 0.08)
_TEST_SCHEDULES = ("last", "continue", "restart")
_POSITIVE_FIELDS = (
    "upsample",
    "batch_size",
    "mask_steps",
    "mask_epochs",
    "model_epochs",
    "test_steps",
)


@dataclasses.dataclass(frozen=True)
class Recipe:
    """DiET's hyperparameters. With `f` the tuned and `f_b` the given model's probabilities:

        erased     = m x + (1 - m) q,  for a mask m and a random color q
        mask loss  = w mean(m) + |f(x) - f(erased)|_1
        model loss = |f(x) - f(erased)|_1 + |f_b(x) - f(x)|_1

    Attributes:
        rounds: The number of rounds of mask phase, rounding and model phase; at most 5.
        upsample: The pixels that one mask value covers, along each side.
        sparsity: Multiplies the schedule of `w`: 1, 0.82, 0.64, 0.46, 0.28.
        mask_optimizer: `"adam"` or `"sgd"`. Adam has betas of 0.5 and 0.8 and a decaying rate.
        mask_learning_rate: Applies to the gradient of one example's loss, summed over its mask
            values, so its meaning depends on neither the batch size nor the resolution.
        mask_steps: The optimizer steps on each batch of masks in an epoch.
        mask_epochs: The maximum number of epochs in a mask phase.
        model_epochs: The maximum number of epochs in a model phase.
        fill_mean: The mean of the colors `q`. By default, the data's channel means.
        fill_deviation: Their standard deviation. By default, that of the data's channels.
        test_steps: The maximum number of steps that fit a new example's mask, for each `w`.
        test_schedule: `"last"` fits new masks with the selected `w` alone; `"continue"` goes
            through each `w` up to it, from the masks of the one before; `"restart"` fits from
            ones for each `w`, and averages.
        test_deviation: If not negative, the deviation of `q` for new masks.
        test_tolerance: If positive, a new mask stops once its loss changes by less than this
            fraction over two steps.
        keep_round: The round whose model is returned. If 0, validation decides.
    """

    rounds: int = 5
    upsample: int = 4
    sparsity: float = 1.0
    batch_size: int = 64
    mask_optimizer: str = "adam"
    mask_learning_rate: float = 0.1
    mask_steps: int = 40
    mask_epochs: int = 1
    model_learning_rate: float = 1e-4
    model_epochs: int = 8
    fill_mean: tuple[float, ...] = ()
    fill_deviation: tuple[float, ...] = ()
    test_steps: int = 60
    test_schedule: str = "last"
    test_deviation: float = -1.0
    test_tolerance: float = 0.0
    keep_round: int = 0

    def __post_init__(self) -> None:
        max_rounds = len(_SPARSITY_SCHEDULE)
        if not 1 <= self.rounds <= max_rounds:
            raise UserError(f"rounds must be in [1, {max_rounds}], got {self.rounds}.")
        if not 0 <= self.keep_round <= self.rounds:
            raise UserError(f"keep_round must be in [0, {self.rounds}], got {self.keep_round}.")
        check_at_least(1, **{name: getattr(self, name) for name in _POSITIVE_FIELDS})
        lookup_choice("test_schedule", self.test_schedule, dict.fromkeys(_TEST_SCHEDULES))
        lookup_choice("mask_optimizer", self.mask_optimizer, dict.fromkeys(("adam", "sgd")))

    def get_sparsity_weight(self, round_number: int) -> float:
        """Returns the weight `w` of the mask loss in a round, counted from 1."""
        return self.sparsity * _SPARSITY_SCHEDULE[round_number - 1]

    def get_rounding_offset(self, round_number: int) -> float:
        """Returns the offset in `m = round(m + offset)`, which follows a mask phase."""
        return _ROUNDING_OFFSETS[round_number - 1]


@functools.cache
def make_mask_optimizer(
    name: str, learning_rate: float, steps: int
) -> optax.GradientTransformation:
    """Returns SGD, or Adam with small betas and a rate that decays to a tenth over `steps`."""
    if name == "sgd":
        return optax.sgd(learning_rate)
    return optax.adam(
        optax.linear_schedule(learning_rate, learning_rate / 10, steps), b1=0.5, b2=0.8
    )


def authors_recipe() -> Recipe:
    """Returns the procedure of the authors' code, with its loops bounded."""
    return Recipe(
        upsample=8,
        batch_size=128,
        mask_optimizer="sgd",
        # Their rate of 300 acts on a mean over 128 examples and 28 x 28 mask values.
        mask_learning_rate=300 / (128 * 28 * 28),
        mask_steps=1,
        mask_epochs=1000,
        model_epochs=100,
        fill_mean=(0.527, 0.447, 0.403),
        fill_deviation=(0.229, 0.224, 0.225),
        test_steps=1000,
        test_deviation=0.05,
        test_tolerance=0.002,
        keep_round=2,
    )


def have_masks_converged(losses: Sequence[float]) -> bool:
    """Returns whether the last of three epoch losses is within 0.5% of the first."""
    return abs(losses[-1] - losses[-3]) <= 0.005 * losses[-3]


def has_model_converged(losses: Sequence[float]) -> bool:
    """Returns whether the last of three losses is under 0.025, or -3% to +0.5% from the first."""
    return losses[-1] < 0.025 or 0.97 * losses[-3] <= losses[-1] <= 1.005 * losses[-3]
