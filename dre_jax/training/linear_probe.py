"""Training the head alone, before the whole model is fine-tuned."""

import functools

import optax

from dre_jax.core.errors import UserError, format_choices
from dre_jax.core.types import Model, Variables
from dre_jax.training.optimizers import make_optimizer


@functools.cache
def _freeze_all_but(
    head: str, layer_names: tuple[str, ...], learning_rate: float
) -> optax.GradientTransformation:
    freeze_mask = {name: name != head for name in layer_names}
    return optax.selective_transform(make_optimizer(learning_rate), freeze_mask=freeze_mask)


def make_head_optimizer(
    model: Model, variables: Variables, learning_rate: float
) -> optax.GradientTransformation:
    """Returns Adam for the head alone. The compiler removes the unused backbone gradients."""
    layer_names = tuple(variables["params"])
    if model.head is None or model.head not in layer_names:
        raise UserError(
            f"head_steps requires a model whose `head` is one of {format_choices(layer_names)}, "
            f"got head={model.head!r}."
        )
    return _freeze_all_but(model.head, layer_names, learning_rate)
