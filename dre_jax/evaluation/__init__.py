"""Scores a model and its explanations, in and out of domain."""

from dre_jax.evaluation.protocol import evaluate

__all__ = ["evaluate"]
