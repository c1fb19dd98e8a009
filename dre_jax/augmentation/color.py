"""Augmentation of the colors of images in [0, 1]. The jitter has torchvision's definitions.

It is half the cost of the papers' input pipeline on a CPU, so it runs inside the train step. It
works on one plane per channel, since an axis of three is too short for vector instructions.
"""

import jax
import jax.numpy as jnp
from jax import Array

from dre_jax.core.maps import broadcast_per_example

Planes = tuple[Array, ...]
"""Red, green and blue, each `[N, H, W]`."""


def to_grayscale(planes: Planes) -> Array:
    red, green, blue = planes
    return 0.2989 * red + 0.587 * green + 0.114 * blue


def _blend(planes: Planes, other: Array | float, factor: Array) -> Planes:
    factor = broadcast_per_example(factor, planes[0])
    return tuple(jnp.clip(factor * plane + (1 - factor) * other, 0, 1) for plane in planes)


def adjust_brightness(planes: Planes, factor: Array) -> Planes:
    return _blend(planes, 0.0, factor)


def adjust_contrast(planes: Planes, factor: Array) -> Planes:
    means = tuple(jnp.mean(plane, (1, 2), keepdims=True) for plane in planes)
    return _blend(planes, to_grayscale(means), factor)


def adjust_saturation(planes: Planes, factor: Array) -> Planes:
    return _blend(planes, to_grayscale(planes), factor)


def adjust_hue(planes: Planes, turns: Array) -> Planes:
    """Rotates the HSV hue of each image by a fraction of the full circle."""
    red, green, blue = planes
    value = jnp.maximum(jnp.maximum(red, green), blue)
    chroma = value - jnp.minimum(jnp.minimum(red, green), blue)
    sextant = jnp.where(
        value == red,
        green - blue,
        jnp.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma),
    ) / jnp.where(chroma == 0, 1, chroma)

    def compute_channel(offset: int) -> Array:
        phase = sextant + 6 * broadcast_per_example(turns, sextant) + offset
        phase -= 6 * jnp.floor(phase / 6)
        return value - chroma * jnp.clip(jnp.minimum(phase, 4 - phase), 0, 1)

    return compute_channel(5), compute_channel(3), compute_channel(1)


def jitter_color(
    key: Array, x: Array, strength: float = 0.3, grayscale_probability: float = 0.1
) -> Array:
    """Jitters brightness, contrast, saturation and hue, in that order, then grayscales some."""
    jitter_key, grayscale_key = jax.random.split(key)
    amounts = jax.random.uniform(jitter_key, (4, len(x)), minval=-strength, maxval=strength)
    planes = adjust_brightness(jnp.unstack(x, axis=-1), 1 + amounts[0])
    planes = adjust_contrast(planes, 1 + amounts[1])
    planes = adjust_saturation(planes, 1 + amounts[2])
    planes = adjust_hue(planes, amounts[3])
    is_grayscale = broadcast_per_example(
        jax.random.bernoulli(grayscale_key, grayscale_probability, (len(x),)), planes[0]
    )
    # A select would stack the planes faster, but XLA would recompute it for each consumer.
    return jnp.stack([jnp.where(is_grayscale, to_grayscale(planes), plane) for plane in planes], -1)


def apply_random_convolution(key: Array, x: Array, fraction: float = 0.5) -> Array:
    """Blends a `fraction` of the images with a random 3 x 3 convolution of themselves.

    That keeps shapes, and changes colors and textures (Xu et al., "Robust and generalizable visual
    representation learning via random convolutions", 2021). Each image gets its own kernel.
    """
    count, height, width, channels = x.shape
    kernel_key, amount_key, choice_key = jax.random.split(key, 3)
    planes = jnp.unstack(jnp.pad(x - 0.5, ((0, 0), (1, 1), (1, 1), (0, 0)), "edge"), axis=-1)
    taps = [p[:, i : i + height, j : j + width] for p in planes for i in range(3) for j in range(3)]
    kernels = jax.random.normal(kernel_key, (channels, len(taps), count, 1, 1)) / len(taps) ** 0.5
    filtered = [sum(w * tap for w, tap in zip(kernel, taps, strict=True)) for kernel in kernels]
    is_selected = jax.random.bernoulli(choice_key, fraction, (count,))
    amount = broadcast_per_example(is_selected * jax.random.uniform(amount_key, (count,)), x)
    return jnp.clip(x + amount * (jnp.stack(filtered, -1) + 0.5 - x), 0, 1)
