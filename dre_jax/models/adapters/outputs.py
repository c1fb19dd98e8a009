"""Conversions of a module's outputs and activations that the adapters share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from dre_jax.core.errors import UserError, format_choices
from dre_jax.core.types import DownstreamFn, Model, Variables

OutputSelector = int | str | Callable[[Any], Array] | None


def _get_members(outputs: Any) -> dict[Any, Any]:
    """Returns the members of a container by index, key or attribute name."""
    if isinstance(outputs, Mapping):
        return dict(outputs)
    if isinstance(outputs, Sequence):
        fields = getattr(outputs, "_fields", ())
        return {**dict(enumerate(outputs)), **dict(zip(fields, outputs, strict=False))}
    return dict(getattr(outputs, "__dict__", {}))


def select_output(outputs: Any, output: OutputSelector) -> Array:
    """Returns the array that `output` selects from the return value of a module."""
    selected: Any
    if callable(output):
        selected = output(outputs)
    elif isinstance(outputs, Sequence) and isinstance(output, int) and output < 0:
        selected = _get_members(outputs).get(len(outputs) + output)
    else:
        selected = outputs if output is None else _get_members(outputs).get(output)
    if isinstance(selected, Array | np.ndarray):
        return jnp.asarray(selected)
    if isinstance(outputs, Array):
        raise UserError(f"The module returns one array, so output must be None, got {output!r}.")
    choices = format_choices(map(repr, _get_members(outputs)))
    raise UserError(
        f"The module returns a {type(outputs).__name__}, and output={output!r} selects no array "
        f"from it. Set the adapter's output argument to a function or to one of: {choices}."
    )


def reshape_tokens(model: Model, token_grid: tuple[int, int] | None) -> Model:
    """Returns a model whose `split` gives tokens `[N, T, C]` as `[N, rows, columns, C]`.

    The last `rows * columns` tokens form the grid, in row-major order. The class and register
    tokens before them bypass it. Activations of another rank are unchanged.
    """
    if token_grid is None:
        return model
    if not isinstance(token_grid, Sequence) or len(token_grid) != 2 or min(token_grid) < 1:
        raise UserError(f"token_grid must be a positive (rows, columns), got {token_grid!r}.")
    rows, columns = token_grid

    def split_fn(
        variables: Variables, x: Array, **options: Any
    ) -> tuple[Array, Variables, DownstreamFn]:
        tokens, state, downstream_fn = model.split(variables, x, **options)
        if tokens.ndim != 3:
            return tokens, state, downstream_fn
        batch_size, token_count, channels = tokens.shape
        prefix_count = token_count - rows * columns
        if prefix_count < 0:
            raise UserError(
                f"token_grid={token_grid} requires at least {rows * columns} tokens, but the "
                f"layer returns the shape {tokens.shape}."
            )

        def grid_downstream_fn(activations: Array, *, dropout: bool = False) -> Array:
            patches = activations.reshape(batch_size, -1, channels)
            sequence = jnp.concatenate([tokens[:, :prefix_count], patches], 1)
            return downstream_fn(sequence, dropout=dropout)

        grid = tokens[:, prefix_count:].reshape(batch_size, rows, columns, channels)
        return grid, state, grid_downstream_fn

    return model._replace(split=split_fn)
