"""The pure steps of distractor erasure tuning (Bhalla, Srinivas and Lakkaraju, NeurIPS 2023)."""

from dre_jax.diet.recipe import Recipe, authors_recipe
from dre_jax.diet.steps import Eraser, MaskTable, init_masks, mask_step, model_step

__all__ = [
    "Eraser",
    "MaskTable",
    "Recipe",
    "authors_recipe",
    "init_masks",
    "mask_step",
    "model_step",
]
