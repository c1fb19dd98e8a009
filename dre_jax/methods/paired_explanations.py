"""Explaining a batch and its mixtures in training."""

import jax.numpy as jnp
from jax import Array

from dre_jax.core.types import Explainer, Explanation, Model, Variables

ArrayPair = tuple[Array, Array]


def explain_batches(
    explainer: Explainer,
    model: Model,
    variables: Variables,
    inputs: ArrayPair,
    targets: ArrayPair,
    keys: ArrayPair,
) -> tuple[Explanation, ...]:
    """Returns the training-mode explanations of two batches.

    Where examples cannot affect each other, one pass serves both. The network is then compiled
    once, and its weight transforms are computed once per step.
    """
    if not model.repeatable:
        return tuple(
            explainer.attribute(model, variables, x, target, train=True, key=key)
            for x, target, key in zip(inputs, targets, keys, strict=True)
        )
    maps, outputs, state = explainer.attribute(
        model, variables, jnp.concatenate(inputs), jnp.concatenate(targets), train=True, key=keys[0]
    )
    slices = slice(len(inputs[0])), slice(len(inputs[0]), None)
    return tuple(Explanation(maps[rows], outputs[rows], state) for rows in slices)
