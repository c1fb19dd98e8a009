"""Attribution methods. Each factory returns an `Explainer`, for `dj.explain` or `dj.dre`.

The factories are cached: equal arguments return the same object, so compiled code is reused.
"""

from dre_jax.explainers.cam import grad_cam, grad_cam_plus_plus, hires_cam
from dre_jax.explainers.gradients import gradient_x_input, input_gradient, smooth_grad
from dre_jax.explainers.paths import completeness_error, gradient_shap, integrated_gradients
from dre_jax.explainers.registry import EXPLAINERS, get_default_explainer, get_default_name
from dre_jax.explainers.removal import occlusion, rise

__all__ = [
    "EXPLAINERS",
    "completeness_error",
    "get_default_explainer",
    "get_default_name",
    "grad_cam",
    "grad_cam_plus_plus",
    "gradient_shap",
    "gradient_x_input",
    "hires_cam",
    "input_gradient",
    "integrated_gradients",
    "occlusion",
    "rise",
    "smooth_grad",
]
