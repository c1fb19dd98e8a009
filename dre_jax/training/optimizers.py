"""The optimizers of the loops. They are cached, so that compiled steps are reused."""

import functools

import optax

from dre_jax.core.errors import lookup_choice


@functools.cache
def make_optimizer(
    learning_rate: float, weight_decay: float = 0.0, schedule: str = "constant", steps: int = 1
) -> optax.GradientTransformation:
    """Returns Adam with an L2 penalty, as in PyTorch.

    Args:
        schedule: `"constant"`, or `"cosine"` for a rate that decays to zero over `steps`.
    """
    # A constant rate stays a float: a schedule would add a counter to the checkpointed state.
    rates = {"constant": learning_rate, "cosine": optax.cosine_decay_schedule(learning_rate, steps)}
    adam = optax.adam(lookup_choice("schedule", schedule, rates))
    return optax.chain(optax.add_decayed_weights(weight_decay), adam) if weight_decay else adam
