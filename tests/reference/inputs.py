"""The inputs of the reference values in `torch.npz`."""

from pathlib import Path

import numpy as np
from PIL import Image

COLOURS = {"brightness": 1.3, "contrast": 0.7, "saturation": 1.3, "hue": -0.2}


def stored():
    return np.load(Path(__file__).with_name("torch.npz"))


def pattern(height, width):
    """Two images of coloured waves."""
    number, row, column, channel = np.indices((2, height, width, 3))
    waves = np.sin(row * (number + channel + 1) / 7) * np.cos(column * (channel + 2) / 9 + number)
    return (0.5 + 0.5 * waves).astype(np.float32)


def photos(data):
    files = [min((data / "pacs/photo" / label).iterdir()) for label in ("dog", "elephant")]
    return np.stack([np.asarray(Image.open(f).resize((112, 96)), np.float32) / 255 for f in files])


def maps_and_masks(height, width):
    """Positive maps without ties. The first one's peak is inside its mask, and the second's not."""
    maps = np.stack([np.random.default_rng(n).permutation(height * width) for n in range(2)])
    maps = (maps.reshape(2, height, width) / (height * width)).astype(np.float32) ** 2
    masks = np.zeros(maps.shape, bool)
    masks[:, 10:50, 20:70] = True
    maps[0, 20, 30] = maps[1, 0, 0] = 2
    return maps, masks
