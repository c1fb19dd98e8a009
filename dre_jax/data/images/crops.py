"""The random crop and flip of cached images, which moves their masks alike."""

import numpy as np

from dre_jax.augmentation import host_crop
from dre_jax.data.dataset import Augmentation, Dataset, TrainingReader
from dre_jax.data.images.image_cache import ImageCache


def make_crop_augmentation(cache: ImageCache, size: int, *, flip: bool) -> Augmentation:
    """Creates the augmentation, which mirrors half of the crops if `flip` is true."""
    keep_area = cache.schema.format > 1

    def compute_windows(
        rows: np.ndarray, uniform_samples: np.ndarray
    ) -> list[host_crop.CropWindow]:
        files = cache.files[rows]
        aspects = files["full_size"][:, 1] / files["full_size"][:, 0]
        return [
            host_crop.compute_crop_window(shape, aspect, samples, flip=flip, keep_area=keep_area)
            for shape, aspect, samples in zip(
                files["shape"].tolist(), aspects.tolist(), uniform_samples.tolist(), strict=True
            )
        ]

    def make_reader(train: Dataset) -> TrainingReader:
        def read_crops(
            indices: np.ndarray, uniform_samples: np.ndarray
        ) -> tuple[np.ndarray, np.ndarray]:
            rows = train.rows[indices]
            crops = [
                host_crop.crop_image(cache.pixels(row), window, size)
                for row, window in zip(rows, compute_windows(rows, uniform_samples), strict=True)
            ]
            return np.stack(crops), train.labels[indices]

        return read_crops

    def crop_masks(masks: np.ndarray, rows: np.ndarray, uniform_samples: np.ndarray) -> np.ndarray:
        pairs = zip(masks, compute_windows(rows, uniform_samples), strict=True)
        return np.stack([host_crop.crop_mask(mask, window, size) for mask, window in pairs])

    return Augmentation(make_reader, crop_masks)
