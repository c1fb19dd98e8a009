"""The model and explainer under evaluation, and the random maps that serve as a baseline."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dre_jax import inference, tasks
from dre_jax.core.types import Explainer, Model, PyTree, Variables
from dre_jax.data.dataset import Dataset


class EvaluationContext(NamedTuple):
    """Runs every metric at one batch size, so that all share two compiled programs.

    `follow_label` is whether the explained class is the label, and not the prediction.
    """

    model: Model
    variables: Variables
    explainer: Explainer
    batch_size: int
    follow_label: bool

    def predict_batch(self, x: Array) -> Array:
        return inference.predict_batch(self.model, self.variables, x)

    def compute_raw_maps(self, x: Array, target: Array) -> Array:
        return inference.explain_batch(self.model, self.explainer, self.variables, x, target)[0]

    def compute_rendered_maps(self, x: Array, target: Array) -> Array:
        return inference.explain_batch(self.model, self.explainer, self.variables, x, target)[1]

    def map_batches(
        self, data: Dataset, function: Callable[..., PyTree], read: Callable[[np.ndarray], tuple]
    ) -> PyTree:
        """Concatenates `function(*read(indices))` over the batches of `data`."""
        return inference.map_batches(function, read, len(data), self.batch_size)


def read_scaled_inputs(data: Dataset, indices: np.ndarray) -> np.ndarray:
    """Reads inputs as floats, so that original and perturbed inputs share compiled programs."""
    return tasks.scale_pixels(data.inputs(indices))


def to_importance(rendered_maps: Array) -> Array:
    """Takes the magnitude of a table's attributions, since a feature of either sign matters."""
    return jnp.abs(rendered_maps) if rendered_maps.ndim == 2 else rendered_maps


def sample_random_maps(indices: Array, like: Array, seed: int = 0) -> Array:
    """Samples uniform noise shaped as `like`. It depends only on `seed` and the example index."""
    key = jax.random.key(seed)

    def sample_map(index: Array) -> Array:
        return jax.random.uniform(jax.random.fold_in(key, index), like.shape[1:])

    return jax.vmap(sample_map)(indices)
