"""Scores a constant and a linear predictor on the splits of finished table or grid runs.

python benchmarks/simple_predictors.py RUN...
"""

import sys

import numpy as np

import dre_jax as dj
from dre_jax import tasks
from dre_jax.app import sources


def build_design_matrix(data: dj.Dataset) -> np.ndarray:
    """Returns the predictors of each row or center cell, with an intercept column."""
    chunks = [
        tasks.take_center(data.inputs(slice(start, start + 4096)))
        for start in range(0, len(data), 4096)
    ]
    return np.column_stack([np.concatenate(chunks), np.ones(len(data))])


def score_predictors(run_directory: str) -> tuple[str, float, float]:
    run = dj.open_run(run_directory)
    train, _, _, test = sources.make_splits(
        run.config, sources.read_source(run.config, run.dataset).data
    )
    targets = np.eye(len(train.classes))[train.labels] if train.classes else train.labels[:, None]
    linear = build_design_matrix(test) @ np.linalg.lstsq(build_design_matrix(train), targets)[0]
    # The majority class, or the median, which minimizes the absolute residual.
    constant = 0 * linear + (targets.mean(0) if train.classes else np.median(targets))
    target_scale = 1 if train.classes else train.target_scale
    scores = (
        target_scale * dj.metrics.task_scores(outputs, test.labels).mean()
        for outputs in (constant, linear)
    )
    return run.results["test_domain"], *scores


if __name__ == "__main__":
    rows = [score_predictors(run_directory) for run_directory in sys.argv[1:]]
    for domain, constant, linear in [*rows, ("mean", *np.mean([row[1:] for row in rows], 0))]:
        print(f"{domain}: constant {constant:.4g}, linear {linear:.4g}")
