"""Contrastive Grad-CAM consistency."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from dre_jax import explainers, tasks
from dre_jax.augmentation.geometric import crop_windows, sample_windows
from dre_jax.core import maps
from dre_jax.core.specs import cached_factory
from dre_jax.core.types import Aux, Batch, Method, Model, PyTree, Variables
from dre_jax.methods.checks import check_image_classification


@cached_factory
def cgc(*, weight: float = 0.5, temperature: float = 0.5) -> Method:
    """CGC: the task loss on three views + `weight` x a contrastive loss (Pillai et al., 2022).

    For a random crop and flip `T`, the map of `T(x)` must be closer to `T` of the map of `x` than
    to the maps of the batch's other crops. Maps are the ReLU of gradient times activation for the
    class predicted on `x`, upsampled and scaled to unit length. The views are `x`, `T(x)` and a
    second, independent crop.
    """
    explainer = explainers.hires_cam()

    def normalize(rendered: Array) -> Array:
        return maps.flatten(maps.scale_unit_rms(rendered)) / math.sqrt(rendered[0].size)

    def loss_fn(
        model: Model, variables: Variables, batch: Batch, state: PyTree, step: Array, key: Array
    ) -> tuple[Array, Aux]:
        del state, step
        x, y = batch.x, batch.y
        check_image_classification("cgc", batch)
        crop_key, third_key, *model_keys = jax.random.split(key, 5)
        windows = sample_windows(crop_key, len(x))
        original = explainer.attribute(model, variables, x, train=True, key=model_keys[0])
        predicted = tasks.infer_target(original.outputs)
        cropped = explainer.attribute(
            model, variables, crop_windows(x, windows), predicted, train=True, key=model_keys[1]
        )
        third_outputs, _ = model.apply(
            variables,
            crop_windows(x, sample_windows(third_key, len(x))),
            train=True,
            key=model_keys[2],
        )

        queries = normalize(explainer.show(cropped.maps, x.shape))
        positives = jnp.sum(
            queries * normalize(crop_windows(explainer.show(original.maps, x.shape), windows)), -1
        )
        similarities = jnp.where(jnp.eye(len(x), dtype=bool), positives, queries @ queries.T)
        contrastive = -jnp.mean(jnp.diag(jax.nn.log_softmax(similarities / temperature)))
        views = jnp.concatenate([original.outputs, cropped.outputs, third_outputs])
        task = jnp.mean(tasks.task_loss(views, jnp.tile(y, 3)))
        terms = {"task": task, "contrastive": contrastive}
        return 3 * task + weight * contrastive, Aux(terms, original.state)

    return Method(loss_fn)
