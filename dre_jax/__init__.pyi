from . import data, diet, explainers, methods, metrics, models
from .app.runs import load, open_run
from .core.errors import UserError
from .core.specs import cached_factory
from .core.types import Aux, Batch, Explainer, Explanation, Method, Model, TrainState
from .data.dataset import Dataset
from .diet.distillation import distill
from .diet.mask_inference import fit_masks
from .diet.scoring import score_masks
from .evaluation import evaluate
from .explainers import (
    completeness_error,
    grad_cam,
    grad_cam_plus_plus,
    gradient_shap,
    gradient_x_input,
    hires_cam,
    input_gradient,
    integrated_gradients,
    occlusion,
    rise,
    smooth_grad,
)
from .frozen.fit import fit_head
from .inference import explain, predict
from .methods import (
    cgc,
    coral,
    dre,
    dre_masked,
    dre_release,
    erm,
    group_dro,
    guided,
    irm,
    mixup,
    vrex,
)
from .models import export, from_linen, from_nnx
from .report import plots
from .runtime.process import speed_up
from .training.fit import fit
from .training.step import init_state, make_step

__all__ = [
    "Aux",
    "Batch",
    "Dataset",
    "Explainer",
    "Explanation",
    "Method",
    "Model",
    "TrainState",
    "UserError",
    "cached_factory",
    "cgc",
    "completeness_error",
    "coral",
    "data",
    "diet",
    "distill",
    "dre",
    "dre_masked",
    "dre_release",
    "erm",
    "evaluate",
    "explain",
    "explainers",
    "export",
    "fit",
    "fit_head",
    "fit_masks",
    "from_linen",
    "from_nnx",
    "grad_cam",
    "grad_cam_plus_plus",
    "gradient_shap",
    "gradient_x_input",
    "group_dro",
    "guided",
    "hires_cam",
    "init_state",
    "input_gradient",
    "integrated_gradients",
    "irm",
    "load",
    "make_step",
    "methods",
    "metrics",
    "mixup",
    "models",
    "occlusion",
    "open_run",
    "plots",
    "predict",
    "rise",
    "score_masks",
    "smooth_grad",
    "speed_up",
    "vrex",
]
