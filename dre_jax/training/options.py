"""The settings of the training loop."""

import dataclasses

from dre_jax.core.errors import UserError, check_at_least


@dataclasses.dataclass(frozen=True)
class TrainOptions:
    """The arguments of `fit` that are plain values; `fit` documents them. They compare by value."""

    steps: int
    batch_per_domain: int
    eval_every: int
    head_steps: int
    head_learning_rate: float
    average_from: int | None
    average_power: float
    match_labels: bool
    balance: str
    domains_per_batch: int
    selection_metric: str
    positive_class: str
    restyle: float
    micro_batches: int
    parallel: str
    seed: int

    def __post_init__(self) -> None:
        check_at_least(
            1,
            steps=self.steps,
            batch_per_domain=self.batch_per_domain,
            eval_every=self.eval_every,
            micro_batches=self.micro_batches,
        )
        check_at_least(
            0, head_steps=self.head_steps, seed=self.seed, domains_per_batch=self.domains_per_batch
        )
        if not 0 <= self.restyle <= 1:
            raise UserError(f"restyle must be in [0, 1], got {self.restyle}.")
