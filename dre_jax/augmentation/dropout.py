"""Pixel dropout on the host."""

import numpy as np

_GRAY = np.uint8(128)


def drop_pixels(images: np.ndarray, rate: float, uniform_samples: np.ndarray) -> np.ndarray:
    """Sets each pixel to mid-gray with probability `rate`.

    Args:
        images: `uint8` images `[N, height, width, channels]`.
        rate: The dropout probability.
        uniform_samples: `[N]` samples in [0, 1), each of which seeds the dropout of one image.
    """
    seeds = (uniform_samples * 2**32).astype(np.int64)
    shape = (*images.shape[1:3], 1)
    noise = np.stack([np.random.default_rng(seed).random(shape, np.float32) for seed in seeds])
    return np.where(noise < rate, _GRAY, images)
