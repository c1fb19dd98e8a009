"""Batch-level transforms `(key, Batch) -> Batch`, which run inside the train step."""

import dataclasses
import functools

import jax
from jax import Array

from dre_jax.augmentation import color
from dre_jax.core.types import Augment, Batch, Transform


def transform_inputs(augment: Augment) -> Transform:
    """Returns the transform that applies `augment` to the inputs and leaves the masks unchanged."""
    return lambda key, batch: dataclasses.replace(batch, x=augment(key, batch.x))


def chain(*transforms: Transform) -> Transform:
    """Returns the transform that applies `transforms` in order, each with its own key."""
    if len(transforms) == 1:
        return transforms[0]

    def transform_fn(key: Array, batch: Batch) -> Batch:
        keys = jax.random.split(key, len(transforms))
        for transform, transform_key in zip(transforms, keys, strict=True):
            batch = transform(transform_key, batch)
        return batch

    return transform_fn


@functools.cache
def make_color_transform(jitter: bool, restyle: float) -> Transform | None:
    """Returns color jitter, then random convolution, or `None` if both are disabled.

    It is cached, so that compiled steps are reused.
    """
    jitter_transform = transform_inputs(color.jitter_color if jitter else lambda key, x: x)
    if not restyle:
        return jitter_transform if jitter else None
    convolve = functools.partial(color.apply_random_convolution, fraction=restyle)
    return chain(jitter_transform, transform_inputs(convolve))
