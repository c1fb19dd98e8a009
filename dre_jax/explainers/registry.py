"""The explainers that a config can name. To add one, add its factory to `EXPLAINERS`."""

from collections.abc import Callable
from typing import NamedTuple

from dre_jax.core.types import Explainer
from dre_jax.explainers import cam, gradients, paths, removal


class ExplainerSpec(NamedTuple):
    """An explainer's factory, and its title in reports."""

    factory: Callable[..., Explainer]
    title: str


EXPLAINERS: dict[str, ExplainerSpec] = {
    "grad_cam": ExplainerSpec(cam.grad_cam, "Grad-CAM"),
    "grad_cam_plus_plus": ExplainerSpec(cam.grad_cam_plus_plus, "Grad-CAM++"),
    "hires_cam": ExplainerSpec(cam.hires_cam, "HiResCAM"),
    "input_gradient": ExplainerSpec(gradients.input_gradient, "Input gradient"),
    "gradient_x_input": ExplainerSpec(gradients.gradient_x_input, "Gradient x input"),
    "smooth_grad": ExplainerSpec(gradients.smooth_grad, "SmoothGrad"),
    "integrated_gradients": ExplainerSpec(paths.integrated_gradients, "Integrated Gradients"),
    "gradient_shap": ExplainerSpec(paths.gradient_shap, "Gradient SHAP"),
    "occlusion": ExplainerSpec(removal.occlusion, "Occlusion"),
    "rise": ExplainerSpec(removal.rise, "RISE"),
}


def get_default_name(input_shape: tuple[int, ...], classification: bool) -> str:
    """Returns `"grad_cam"` for image classification, and `"input_gradient"` otherwise."""
    return "grad_cam" if classification and len(input_shape) == 4 else "input_gradient"


def get_default_explainer(input_shape: tuple[int, ...], classification: bool) -> Explainer:
    """Returns the explainer named by `get_default_name`, with its default arguments."""
    return EXPLAINERS[get_default_name(input_shape, classification)].factory()
