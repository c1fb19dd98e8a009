"""Data sets, their splits and their batches."""

from dre_jax.data.benchmarks.scenes import scenes
from dre_jax.data.dataset import Augmentation, Dataset
from dre_jax.data.images.image_dataset import read_images
from dre_jax.data.splits import Splits, split

__all__ = ["Augmentation", "Dataset", "Splits", "read_images", "scenes", "split"]
