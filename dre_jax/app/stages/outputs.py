"""The outputs of a run's model on a data set, from cached features if its backbone is frozen."""

import weakref

import jax
import numpy as np

from dre_jax import inference
from dre_jax.app import builders
from dre_jax.app.runs import Run
from dre_jax.core.types import Variables
from dre_jax.data.dataset import Dataset
from dre_jax.frozen.encoder import Encoder
from dre_jax.frozen.feature_cache import FrozenBackbone
from dre_jax.frozen.linear_head import LinearHead

_OUTPUTS: weakref.WeakKeyDictionary[Dataset, tuple[Variables, np.ndarray]] = (
    weakref.WeakKeyDictionary()
)


def make_encoder(run: Run) -> Encoder:
    """Returns the part of the run's model that precedes its head."""
    architecture = dict(run.architecture or {})
    if not (object_centric := architecture.pop("object_centric", None)):
        return Encoder(FrozenBackbone(run.model, run.variables))
    model, template = builders.make_model(run.config, run.dataset, architecture, load_weights=False)
    params = run.variables["params"]
    backbone = FrozenBackbone(model, {"params": template["params"] | params["backbone"]})
    return Encoder(backbone, object_centric["pooling"], jax.device_get(params.get("mask_head")))


def _compute_outputs(run: Run, data: Dataset) -> np.ndarray:
    if not run.config.train.freeze_backbone:
        model = inference.prepare_model(run.model, run.variables, data, allow_unnamed_outputs=True)
        return inference.predict_rows(model, run.variables, data)
    head = LinearHead(**jax.device_get(run.variables["params"][run.model.head]))
    return head.apply(make_encoder(run).encode(data))


def predict_rows(run: Run, data: Dataset) -> np.ndarray:
    """Returns the outputs `[N, K]`, computed once for the same variables and data set object."""
    if data not in _OUTPUTS or _OUTPUTS[data][0] is not run.variables:
        _OUTPUTS[data] = run.variables, _compute_outputs(run, data)
    return _OUTPUTS[data][1]
