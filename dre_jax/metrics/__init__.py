"""Metrics of predictions and maps. Unless noted, each returns one value per example.

`shown` denotes rendered maps, as `dj.explain` returns them. `registry` lists the reported metrics.
"""

from dre_jax.metrics.bootstrap import bootstrap_means
from dre_jax.metrics.classification import confusion, macro_f1, predicted_classes
from dre_jax.metrics.faithfulness import area_under, blur, perturbation_outputs
from dre_jax.metrics.localization import energy_in_mask, iou, pointing_game
from dre_jax.metrics.robustness import consistency, rank_correlation, relative_change
from dre_jax.metrics.structure import scientific_consistency, sparseness
from dre_jax.metrics.task import task_scores

__all__ = [
    "area_under",
    "blur",
    "bootstrap_means",
    "confusion",
    "consistency",
    "energy_in_mask",
    "iou",
    "macro_f1",
    "perturbation_outputs",
    "pointing_game",
    "predicted_classes",
    "rank_correlation",
    "relative_change",
    "scientific_consistency",
    "sparseness",
    "task_scores",
]
