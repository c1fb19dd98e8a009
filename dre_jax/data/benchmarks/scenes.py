"""The demo's generated scenes: a shape sets the class, and the background color is a shortcut."""

import colorsys
import dataclasses

import cv2
import numpy as np

from dre_jax.data.dataset import Dataset

SITES = ("forest", "marsh", "dunes", "new_site")

_ANGLES = np.linspace(0, 2 * np.pi, 17)
_STROKES: dict[str, list[list[tuple[float, float]]]] = {
    "cross": [[(-1, -1), (1, 1)], [(-1, 1), (1, -1)]],
    "hook": [[(-0.8, -1), (-0.8, 0.9), (0.8, 0.9), (0.8, 0.1)]],
    "ring": [list(zip(np.cos(_ANGLES), np.sin(_ANGLES), strict=True))],
    "square": [[(-0.8, -0.8), (0.8, -0.8), (0.8, 0.8), (-0.8, 0.8), (-0.8, -0.8)]],
    "triangle": [[(0, -1), (1, 0.8), (-1, 0.8), (0, -1)]],
    "zigzag": [[(-0.9, -0.9), (0.9, -0.9), (-0.9, 0.9), (0.9, 0.9)]],
}
_SUBPIXEL_BITS = 4


def _draw_shape(rng: np.random.Generator, name: str, size: int) -> np.ndarray:
    """Draws a randomly perturbed and rotated shape, as an alpha channel in [0, 1]."""
    radius = size * rng.uniform(0.18, 0.25)
    center = rng.uniform(1.3 * radius, size - 1.3 * radius, 2)
    angle = rng.uniform(-0.5, 0.5)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    strokes = []
    for stroke in _STROKES[name]:
        points = (stroke + rng.normal(0, 0.4 / len(stroke), (len(stroke), 2))) @ rotation
        strokes.append(((center + radius * points) * 2**_SUBPIXEL_BITS).astype(np.int32))
    alpha = np.zeros((size, size), np.uint8)
    cv2.polylines(alpha, strokes, False, 255, max(size // 16, 1), cv2.LINE_AA, _SUBPIXEL_BITS)
    return alpha / 255


def _draw_texture(rng: np.random.Generator, site: int, size: int) -> np.ndarray:
    """Draws a noisy sinusoid whose direction and wavelength depend on the site."""
    rows, columns = np.indices((size, size)) / size
    direction = np.pi * site / len(SITES)
    phase = (3 + 2 * site) * (rows * np.cos(direction) + columns * np.sin(direction))
    return 0.08 * np.sin(2 * np.pi * (phase + rng.random())) + rng.normal(0, 0.05, (size, size))


def scenes(
    per_site: int = 1500, size: int = 32, *, shortcut: float = 0.995, seed: int = 0
) -> Dataset:
    """Generates scenes from four sites, each with the ground-truth mask of its shape.

    At each of the first three sites, the class determines the background color in a fraction
    `shortcut` of the scenes, by a site-specific mapping. At `new_site` the color is random.
    """
    rng = np.random.default_rng(seed)
    classes = list(_STROKES)
    palette = np.array(
        [colorsys.hsv_to_rgb(index / len(classes), 0.6, 0.6) for index in range(len(classes))]
    )
    class_colors = rng.permutation(len(classes))
    sites = np.repeat(np.arange(len(SITES)), per_site)
    labels = rng.integers(len(classes), size=len(sites))
    images = np.empty((len(sites), size, size, 3), np.uint8)
    masks = np.empty((len(sites), size, size), bool)
    for row, (site, label) in enumerate(zip(sites.tolist(), labels, strict=True)):
        has_shortcut = SITES[site] != "new_site" and rng.random() < shortcut
        color_index = (
            (class_colors[label] + site) % len(classes)
            if has_shortcut
            else rng.integers(len(classes))
        )
        background = palette[color_index] + _draw_texture(rng, site, size)[..., None]
        alpha = _draw_shape(rng, classes[label], size)
        masks[row] = alpha > 0
        alpha = rng.uniform(0.7, 1.0) * alpha[..., None]
        images[row] = 255 * np.clip(background * (1 - alpha) + alpha, 0, 1)
    data = Dataset.from_arrays(images, np.array(classes)[labels], sites, masks=masks)
    return dataclasses.replace(data, domain_names=SITES)
