"""The number of examples that one device processes in a forward pass."""

import math

import jax

# Input elements in a device's batch: 8 images of 224 px on a CPU, and 128 on an accelerator.
_CPU_ELEMENTS, _ACCELERATOR_ELEMENTS = 8 * 224 * 224 * 3, 128 * 224 * 224 * 3
# A table row is small, but its activations are not.
_MIN_EXAMPLE_ELEMENTS = 4096


def estimate_batch_size(example_shape: tuple[int, ...]) -> int:
    """Returns a power of two that saturates one device and fits the memory of a small one."""
    budget = _CPU_ELEMENTS if jax.default_backend() == "cpu" else _ACCELERATOR_ELEMENTS
    example_count = budget // max(math.prod(example_shape), _MIN_EXAMPLE_ELEMENTS)
    return 1 << max(example_count.bit_length() - 1, 0)
