"""Adapter from an unmodified NNX module to `Model`."""

from collections.abc import Callable
from typing import Any

import jax
from flax import nnx, traverse_util
from jax import Array

from dre_jax.core.errors import UserError, lookup_choice
from dre_jax.core.types import DownstreamFn, Model, Variables
from dre_jax.models.adapters.outputs import OutputSelector, reshape_tokens, select_output

_HookFn = Callable[[Array], Array]


def _get_arrays(state: Any) -> dict:
    """Returns an NNX state as nested dictionaries with string keys."""
    flat = traverse_util.flatten_dict(nnx.to_pure_dict(state))
    return traverse_util.unflatten_dict({tuple(map(str, k)): v for k, v in flat.items()})


def _replace_arrays(state: Any, arrays: dict) -> Any:
    flat = traverse_util.flatten_dict(arrays)
    return nnx.map_state(
        lambda path, variable: variable.replace(flat[tuple(map(str, path))]), state
    )


def _install_hook(module: Any, layer: str, hook_fn: _HookFn) -> None:
    """Passes the output of `layer` through `hook_fn`. Modifies `module` in place."""
    layers = {".".join(map(str, path)): child for path, child in nnx.iter_modules(module) if path}
    instance = lookup_choice("layer", layer, layers)
    base_class: Any = type(instance)

    def call_with_hook(self: Any, *args: Any, **kwargs: Any) -> Array:
        return hook_fn(base_class.__call__(self, *args, **kwargs))

    # NNX has no interceptors, so this one instance becomes an instance of a subclass.
    subclass = type(base_class)(base_class.__name__, (base_class,), {"__call__": call_with_hook})
    object.__setattr__(instance, "__class__", subclass)


def from_nnx(
    module: Any,
    layer: str,
    *,
    repeatable: bool = False,
    head: str | None = None,
    output: OutputSelector = None,
    token_grid: tuple[int, int] | None = None,
) -> tuple[Model, Variables]:
    """Wraps an NNX module that is called as `module(x)`. The module itself is never modified.

    Args:
        layer: The attribute whose output is explained by default; nested names join with dots.
        repeatable: Whether the module is free of dropout and of batch normalization.
        head: The attribute that holds the last layer, for a head-only warm-up.
        output: For a module that returns a tuple, dictionary or dataclass: the index, key or
            attribute name of the logits, or a function that returns them.
        token_grid: The `(rows, columns)` of the patch tokens of a layer that returns `[N, T, C]`,
            for class activation maps. Additional leading tokens (class, registers) are skipped.
    """
    graph, *states = nnx.split(module, nnx.Param, nnx.BatchStat, ...)
    params, batch_stats, other_state = states
    default_layer = layer

    def call_module(
        variables: Variables,
        x: Array,
        train: bool,
        key: Array | None,
        dropout: bool,
        hook: tuple[str, _HookFn] | None = None,
    ) -> tuple[Array, Variables]:
        clone = nnx.merge(
            graph,
            _replace_arrays(params, variables["params"]),
            _replace_arrays(batch_stats, variables.get("batch_stats", {})),
            other_state,
            copy=True,
        )
        clone.set_attributes(
            deterministic=not dropout, use_running_average=not train, raise_if_not_found=False
        )
        if key is not None:
            for index, (_, node) in enumerate(nnx.iter_graph(clone)):
                if isinstance(node, nnx.RngKey):
                    node[...] = jax.random.fold_in(key, index)
        if hook is not None:
            _install_hook(clone, *hook)
        outputs = select_output(clone(x), output)
        new_stats = _get_arrays(nnx.state(clone, nnx.BatchStat)) if train else {}
        return outputs, {"batch_stats": new_stats} if new_stats else {}

    def apply_fn(
        variables: Variables, x: Array, *, train: bool = False, key: Array | None = None
    ) -> tuple[Array, Variables]:
        return call_module(variables, x, train, key, train)

    def split_fn(
        variables: Variables,
        x: Array,
        *,
        train: bool = False,
        key: Array | None = None,
        layer: str | None = None,
    ) -> tuple[Array, Variables, DownstreamFn]:
        layer_name, layer_outputs = layer or default_layer, []

        def record_output(activations: Array) -> Array:
            layer_outputs.append(activations)
            return activations

        _, state = call_module(variables, x, train, key, train, (layer_name, record_output))
        if len(layer_outputs) != 1:
            raise UserError(
                f"layer={layer_name!r} must be called exactly once, got {len(layer_outputs)} calls."
            )

        def downstream_fn(activations: Array, *, dropout: bool = False) -> Array:
            # The upstream layers are traced again; dead code elimination removes them.
            hook = (layer_name, lambda original: activations.astype(original.dtype))
            return call_module(variables, x, train, key, train and dropout, hook)[0]

        return layer_outputs[0], state, downstream_fn

    collections = {"params": _get_arrays(params), "batch_stats": _get_arrays(batch_stats)}
    model = reshape_tokens(Model(apply_fn, split_fn, repeatable, head), token_grid)
    return model, {name: arrays for name, arrays in collections.items() if arrays}
