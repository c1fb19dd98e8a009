"""The prediction columns and the map of each input."""

from typing import Any

import numpy as np

from dre_jax import inference, metrics, tasks
from dre_jax.app.runs import Run
from dre_jax.app.stages.registry import list_stages
from dre_jax.checks.declarations import attach_declaration, detach_declaration
from dre_jax.core.types import Model

Row = dict[str, Any]


def predict_and_explain(
    run: Run, model: Model, x: np.ndarray, batch_size: int
) -> tuple[list[Row], np.ndarray]:
    """Returns the prediction columns of each example, and its map by pixel or by feature."""
    classes = run.dataset["classes"]
    checked, _, _ = inference.check_inputs(model, run.variables, x, bool(classes))
    model = attach_declaration(
        checked.make_logit_model(run.variables), detach_declaration(model)[1]
    )
    outputs, maps = list_stages(run.config)[-1].explain(run, model, x, batch_size)
    outputs = tasks.take_center(outputs).reshape(len(x), -1)
    if not classes:
        return [{"prediction": value} for value in outputs[:, 0]], maps
    probabilities = np.asarray(tasks.to_probabilities(outputs))
    rows = [
        {
            "prediction": classes[label],
            "confidence": row[label],
            **{f"p({name})": value for name, value in zip(classes, row, strict=True)},
        }
        for label, row in zip(metrics.predicted_classes(outputs), probabilities, strict=True)
    ]
    return rows, maps
