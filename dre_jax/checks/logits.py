"""Recovers the logits of a classifier that ends in a softmax, a log-softmax or a sigmoid.

The activation is removed from the traced program. Inverting it would lose each example's offset,
which changes the maps, and would fail where probabilities round to 0 or 1.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, Var, jaxpr_as_fun

from dre_jax.core.types import DownstreamFn, Model, PyTree, Variables

_VALUE_PRESERVING = ("reshape", "squeeze", "broadcast_in_dim", "convert_element_type", "copy")
_PROBE_COUNT = 2


class _Graph:
    """The equations of a jaxpr, indexed by the variables that they define."""

    def __init__(self, jaxpr: Jaxpr) -> None:
        self.equations = {var: equation for equation in jaxpr.eqns for var in equation.outvars}

    def get_operation(self, var: Any) -> tuple[str, list[Any]]:
        """Returns the primitive and operands that compute `var`, past reshapes and casts."""
        if isinstance(var, Literal) or var not in self.equations:
            return "", []
        equation = self.equations[var]
        name = equation.primitive.name
        operands: list[Any] = list(equation.invars)
        is_slice_of_all = (
            name == "slice" and len({math.prod(v.aval.shape) for v in (var, *operands)}) == 1
        )
        if name in _VALUE_PRESERVING or is_slice_of_all:
            return self.get_operation(operands[0])
        if name == "custom_jvp_call":  # `jax.nn.softmax` is one.
            body = equation.params["call_jaxpr"].jaxpr
            if (logits := _Graph(body).find_logits(body.outvars[0])) in body.invars:
                return "activation", [operands[body.invars.index(logits)]]
        return name, operands

    def is_reduction(self, result: Any, source: Any, *primitives: str) -> bool:
        """Returns whether `result` reduces the last axis of `source` alone, by `primitives`."""
        if result.aval.shape != (*source.aval.shape[:-1], 1):
            return False
        pending, visited, names = [result], {source}, set()
        while pending:
            if isinstance(var := pending.pop(), Literal) or var in visited:
                continue
            if var not in self.equations:
                return False
            visited.add(var)
            equation = self.equations[var]
            body = equation.params.get("call_jaxpr")
            names |= {inner.primitive.name for inner in (body.eqns if body else [equation])}
            pending += equation.invars
        return names.issuperset(primitives)

    def remove_max_shift(self, var: Var) -> Var:
        """Returns `z` if `var` is `z - max(z)`, else `var`."""
        match self.get_operation(var):
            case "sub", [logits, shift] if self.is_reduction(shift, logits, "reduce_max"):
                return logits
        return var

    def find_logits(self, var: Any) -> Var | None:
        """Returns the input of the activation that computes `var`, or `None` if there is none."""
        match self.get_operation(var):
            case (("logistic" | "activation"), [logits]):
                return logits
            case (("log" | "exp"), [operand]):
                return self.find_logits(operand)
            case "sub", [shifted, total] if self.is_reduction(total, shifted, "exp", "log"):
                return self.remove_max_shift(shifted)
            case "div", [numerator, total]:
                name, operands = self.get_operation(numerator)
                if name == "exp" and self.is_reduction(total, operands[0], "exp", "reduce_sum"):
                    return self.remove_max_shift(operands[0])
        return None

    def is_affine(self, var: Any) -> bool:
        """Returns whether a dense layer computes `var`."""
        name, operands = self.get_operation(var)
        return (self.get_operation(operands[0])[0] if name == "add" else name) == "dot_general"


def _trace_inlined(function: Callable[..., PyTree], *arguments: PyTree) -> tuple[Any, PyTree]:
    with jax.disable_jit():  # Inlines nested calls, which would hide the activation.
        return jax.make_jaxpr(function, return_shape=True)(*arguments)


def _call_without_activation(function: Callable[[], PyTree]) -> PyTree:
    """Returns `function()`, with its first leaf replaced by the logits that it is computed from."""
    traced, shapes = _trace_inlined(function)
    outputs, *others = traced.jaxpr.outvars
    logits = _Graph(traced.jaxpr).find_logits(outputs)
    jaxpr = traced.jaxpr.replace(outvars=[outputs if logits is None else logits, *others])
    first, *rest = jaxpr_as_fun(ClosedJaxpr(jaxpr, traced.consts))()
    first = jnp.reshape(first, outputs.aval.shape).astype(outputs.aval.dtype)
    return jax.tree.unflatten(jax.tree.structure(shapes), [first, *rest])


def _call_with_logarithm(function: Callable[[], PyTree]) -> PyTree:
    """Returns `function()`, with its first leaf replaced by its logarithm."""
    (first, *rest), structure = jax.tree.flatten(function())
    logits = jnp.log(jnp.maximum(first, jnp.finfo(jnp.float32).tiny))
    return jax.tree.unflatten(structure, [logits, *rest])


@functools.cache
def _wrap_model(model: Model, call_fn: Callable[[Callable[[], PyTree]], PyTree]) -> Model:
    def apply_fn(variables: Variables, x: Array, **options: Any) -> tuple[Array, Variables]:
        return call_fn(lambda: model.apply(variables, x, **options))

    def split_fn(
        variables: Variables, x: Array, **options: Any
    ) -> tuple[Array, Variables, DownstreamFn]:
        activations, state, downstream_fn = model.split(variables, x, **options)

        def logits_fn(activations: Array, **options: Any) -> Array:
            return call_fn(lambda: downstream_fn(activations, **options))

        return activations, state, logits_fn

    return model._replace(apply=apply_fn, split=split_fn)


@functools.lru_cache(256)
def _classify_last_layer(model: Model, structure: Any, *leaves: jax.ShapeDtypeStruct) -> str:
    """Returns `"activation"`, `"affine"` or `"other"`, given the flattened `(variables, x)`."""
    traced, _ = _trace_inlined(
        lambda variables, x: model.apply(variables, x)[0], *jax.tree.unflatten(structure, leaves)
    )
    graph, outputs = _Graph(traced.jaxpr), traced.jaxpr.outvars[0]
    if graph.find_logits(outputs) is not None:
        return "activation"
    return "affine" if graph.is_affine(outputs) else "other"


@functools.partial(jax.jit, static_argnums=0)
def _returns_distributions(model: Model, variables: Variables, x: Array) -> Array:
    outputs = model.apply(variables, x)[0]
    tolerance = max(1e-4, 4 * float(jnp.finfo(jnp.result_type(outputs, float)).eps))
    is_distribution = (outputs.min(-1) >= 0) & (jnp.abs(outputs.sum(-1) - 1) < tolerance)
    return is_distribution.all() & (outputs.ndim > 1 and outputs.shape[-1] > 1)


def to_logit_model(model: Model, variables: Variables, example_shape: tuple[int, ...]) -> Model:
    """Returns a classifier that outputs logits: `model` itself, if it does already.

    Probabilities that no final activation computes, such as an ensemble's mean or the result of
    a host callback, are recognized by their sum on random inputs, and give log-probabilities.
    """
    x = np.random.default_rng(0).random((_PROBE_COUNT, *example_shape), np.float32)
    leaves, structure = jax.tree.flatten((variables, x))
    shapes = (jax.ShapeDtypeStruct(np.shape(leaf), jnp.result_type(leaf)) for leaf in leaves)
    hashable: Any = model  # mypy does not see that a named tuple of protocols is hashable.
    last_layer = _classify_last_layer(hashable, structure, *shapes)
    if last_layer == "activation":
        return _wrap_model(hashable, _call_without_activation)
    if last_layer == "other" and _returns_distributions(model, variables, x):
        return _wrap_model(hashable, _call_with_logarithm)
    return model
