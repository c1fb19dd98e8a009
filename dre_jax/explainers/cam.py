"""Class activation maps: a layer's activations, weighted by the score's gradient."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from dre_jax import tasks
from dre_jax.core import maps
from dre_jax.core.errors import UserError
from dre_jax.core.specs import cached_factory
from dre_jax.core.types import Explainer, Explanation, Model, Variables


def _get_spatial_axes(activations: Array) -> tuple[int, ...]:
    return tuple(range(1, activations.ndim - 1))


def _make_cam_explainer(layer: str | None, weight_fn: Callable[[Array, Array], Array]) -> Explainer:
    def attribute_fn(
        model: Model,
        variables: Variables,
        x: Array,
        target: Array | None = None,
        *,
        train: bool = False,
        key: Array | None = None,
    ) -> Explanation:
        activations, state, downstream_fn = model.split(
            variables, x, train=train, key=key, layer=layer
        )
        if activations.ndim != x.ndim or x.ndim < 3:
            raise UserError(
                "A class activation map requires a layer with the input's spatial axes, got input "
                f"shape {x.shape} and shape {activations.shape} for layer={layer!r}. Set another "
                "layer, pass token_grid to the adapter if the layer returns tokens, or use a "
                "gradient explainer."
            )
        # bfloat16 would round away the small differences between maps that DRE trains on.
        promoted = activations.astype(jnp.promote_types(activations.dtype, jnp.float32))

        def sum_scores(activations: Array) -> Array:
            return jnp.sum(tasks.compute_target_score(downstream_fn(activations), target))

        gradients = jax.grad(sum_scores)(promoted)
        cam = jnp.sum(weight_fn(promoted, gradients) * promoted, -1)
        return Explanation(cam, downstream_fn(promoted, dropout=train), state)

    return Explainer(attribute_fn, maps.render_positive, maps.scale_min_max)


@cached_factory
def grad_cam(layer: str | None = None, *, stop_gradient: bool = False) -> Explainer:
    """Grad-CAM: `sum_k mean_ij(dy/dA_ijk) A_ijk` (Selvaraju et al., 2017).

    Example:
        >>> model, variables = dj.models.small_cnn(num_classes=2)
        >>> dj.explain(model, variables, jnp.ones((1, 16, 24, 3)), dj.grad_cam()).shape
        (1, 16, 24)

    Args:
        layer: The name of the layer `A`. By default, the model's last feature map.
        stop_gradient: Whether a loss on the maps treats the channel weights as constants.
    """

    def weight_fn(activations: Array, gradients: Array) -> Array:
        weights = jnp.mean(gradients, _get_spatial_axes(activations), keepdims=True)
        return jax.lax.stop_gradient(weights) if stop_gradient else weights

    return _make_cam_explainer(layer, weight_fn)


@cached_factory
def grad_cam_plus_plus(layer: str | None = None) -> Explainer:
    """Grad-CAM++ (Chattopadhay et al., 2018).

    A channel's weight is `sum_ij relu(g) g^2 / (2 g^2 + g^3 sum_ab A_ab)`, where `g = dy/dA`.
    """

    def weight_fn(activations: Array, gradients: Array) -> Array:
        spatial_axes = _get_spatial_axes(activations)
        total = jnp.sum(activations, spatial_axes, keepdims=True)
        positive = jax.nn.relu(gradients)
        alpha = positive**2 / (2 * positive**2 + total * positive**3 + 1e-6)
        return jnp.sum(alpha * positive, spatial_axes, keepdims=True)

    return _make_cam_explainer(layer, weight_fn)


@cached_factory
def hires_cam(layer: str | None = None) -> Explainer:
    """HiResCAM: `sum_k (dy/dA_ijk) A_ijk` (Draelos and Carin, 2020)."""
    return _make_cam_explainer(layer, lambda activations, gradients: gradients)
