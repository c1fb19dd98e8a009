"""The tiny checkpoints behind the reference values in `backbones.npz`.

That file stores each checkpoint's JSON files and tensor shapes. The values are generated here.
"""

import functools
import json
import zlib
from pathlib import Path

import numpy as np
import safetensors.numpy

REFERENCE_PATH = Path(__file__).with_name("backbones.npz")


@functools.cache
def load_reference():
    return dict(np.load(REFERENCE_PATH))


def get_descriptions():
    """Returns the `files`, `shapes` and `image_size` of each tiny checkpoint, by name."""
    return json.loads(load_reference()["descriptions"].tobytes())


def generate_tensor(name, shape):
    """Returns values that depend only on `name`, scaled so that every layer affects the output."""
    if name.endswith("num_batches_tracked"):
        return np.zeros(shape, np.int64)
    values = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
    if len(shape) <= 1:
        values = 0.2 * values if name.endswith(("bias", "mean")) else np.exp(0.2 * values)
    elif "pos" not in name and "token" not in name:
        values /= np.sqrt(np.prod(shape[1:]))
    return np.asarray(values, np.float32)


def generate_tensors(description):
    return {name: generate_tensor(name, shape) for name, shape in description["shapes"].items()}


def write_checkpoint(directory, description, tensors=None):
    directory.mkdir(exist_ok=True)
    for name, content in description["files"].items():
        (directory / name).write_text(json.dumps(content))
    is_open_clip = "open_clip_config.json" in description["files"]
    path = directory / ("open_clip_model.safetensors" if is_open_clip else "model.safetensors")
    safetensors.numpy.save_file(tensors or generate_tensors(description), path, {"format": "pt"})
    return directory
