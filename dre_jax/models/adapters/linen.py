"""Adapter from an unmodified linen module to `Model`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import flax.linen as nn
from jax import Array

from dre_jax.core.errors import UserError, format_choices
from dre_jax.core.types import DownstreamFn, Model, Variables
from dre_jax.models.adapters.outputs import OutputSelector, reshape_tokens, select_output

_RECOMPUTE = object()
"""Marks a recorded call that contains the explained layer, and so must be executed again."""

_MUTABLE_COLLECTIONS = ["batch_stats"]


class _Interceptor:
    """Intercepts the `__call__` of each submodule that is not inside a lifted transform.

    The values inside `nn.scan` or `nn.remat` belong to another trace and must not escape it.
    """

    root_scope: object = None

    def __call__(self, method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        call_fn = functools.partial(method, *args, **kwargs)
        if context.method_name != "__call__":
            return call_fn()
        self.root_scope = self.root_scope or context.module.scope.root
        if context.module.scope.root is not self.root_scope:
            return call_fn()
        return self.intercept_call(".".join(context.module.path), call_fn)

    def intercept_call(self, name: str, call_fn: Callable[[], Any]) -> Any:
        raise NotImplementedError


class _Recorder(_Interceptor):
    """Records the outputs of the calls up to and including that of `layer`."""

    def __init__(self, layer: str) -> None:
        self.layer = layer
        self.layer_names: list[str] = []
        self.outputs: list[Any] = []
        self.is_complete = False

    def intercept_call(self, name: str, call_fn: Callable[[], Any]) -> Any:
        if self.is_complete:
            return call_fn()
        self.layer_names.append(name)
        start_index = len(self.outputs)
        self.outputs.append(_RECOMPUTE)
        output = call_fn()
        if not self.is_complete:
            self.outputs[start_index:] = [output]
            self.is_complete = name == self.layer
        return output


class _Replayer(_Interceptor):
    """Returns recorded outputs, so that the upstream layers are traced and differentiated once."""

    def __init__(self, outputs: list[Any]) -> None:
        self.outputs = iter(outputs)

    def intercept_call(self, name: str, call_fn: Callable[[], Any]) -> Any:
        output = next(self.outputs, _RECOMPUTE)
        return call_fn() if output is _RECOMPUTE else output


def _skip_dropout(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    if isinstance(context.module, nn.Dropout) and context.method_name == "__call__":
        return args[0] if args else kwargs["inputs"]
    return method(*args, **kwargs)


def _get_mode_arguments(module: nn.Module, train: bool) -> dict[str, Any]:
    """Returns the conventional training-mode keyword arguments that `module` accepts."""
    modes = {
        "train": train,
        "training": train,
        "is_training": train,
        "deterministic": not train,
        "use_running_average": not train,
    }
    parameters = inspect.signature(type(module).__call__).parameters
    return {name: value for name, value in modes.items() if name in parameters}


def from_linen(
    module: nn.Module,
    layer: str,
    *,
    repeatable: bool = False,
    head: str | None = None,
    output: OutputSelector = None,
    token_grid: tuple[int, int] | None = None,
) -> Model:
    """Wraps a linen module. Its variables are those that `module.init` returns.

    Example:
        >>> import flax.linen as nn
        >>> net = nn.Sequential([nn.Conv(8, (3, 3)), lambda a: a.mean((1, 2)), nn.Dense(2)])
        >>> x = jnp.ones((1, 8, 8, 3))
        >>> model, variables = dj.from_linen(net, "layers_0"), net.init(jax.random.key(0), x)
        >>> dj.explain(model, variables, x, dj.grad_cam()).shape
        (1, 8, 8)

    Args:
        module: Called as `module(x)`, with `train=` or `deterministic=` if it accepts them.
        layer: The submodule whose output is explained by default; nested names join with dots.
        repeatable: Whether the module is free of dropout and of batch statistics in training.
        head: The name of the last layer, for a head-only warm-up.
        output: For a module that returns a tuple, dictionary or dataclass: the index, key or
            attribute name of the logits, or a function that returns them.
        token_grid: The `(rows, columns)` of the patch tokens of a layer that returns `[N, T, C]`,
            for class activation maps. Additional leading tokens (class, registers) are skipped.
    """
    default_layer = layer

    def apply_fn(
        variables: Variables, x: Array, *, train: bool = False, key: Array | None = None
    ) -> tuple[Array, Variables]:
        outputs, state = module.apply(
            variables,
            x,
            rngs=None if key is None else {"dropout": key},
            mutable=_MUTABLE_COLLECTIONS if train else [],
            **_get_mode_arguments(module, train),
        )
        return select_output(outputs, output), state

    def split_fn(
        variables: Variables,
        x: Array,
        *,
        train: bool = False,
        key: Array | None = None,
        layer: str | None = None,
    ) -> tuple[Array, Variables, DownstreamFn]:
        forward_fn = functools.partial(apply_fn, variables, x, train=train, key=key)
        recorder = _Recorder(layer or default_layer)
        with nn.intercept_methods(recorder):
            _, state = forward_fn()
        if not recorder.is_complete:
            # The list is truncated, so the outermost layers come first.
            names = sorted(dict.fromkeys(recorder.layer_names[1:]), key=lambda n: n.count("."))
            raise UserError(
                f"Unknown layer {recorder.layer!r}. Choose from: {format_choices(names, 60)}."
            )
        *upstream_outputs, layer_output = recorder.outputs
        if not hasattr(layer_output, "shape"):
            raise UserError(
                f"layer={recorder.layer!r} must return an array, got a "
                f"{type(layer_output).__name__}. Choose one of its submodules."
            )

        def downstream_fn(activations: Array, *, dropout: bool = False) -> Array:
            replayer = _Replayer([*upstream_outputs, activations.astype(layer_output.dtype)])
            with nn.intercept_methods(replayer):
                if dropout:
                    return forward_fn()[0]
                with nn.intercept_methods(_skip_dropout):
                    return forward_fn()[0]

        return layer_output, state, downstream_fn

    return reshape_tokens(Model(apply_fn, split_fn, repeatable, head), token_grid)
