"""Scores finished runs with explainers that they were not trained with, and prints CSV.

python benchmarks/transfer.py SWEEP_DIRECTORY/erm SWEEP_DIRECTORY/dre
"""

import contextlib
import json
import sys
import tempfile
from pathlib import Path

import pandas as pd

from dre_jax.main import main

EXPLAINERS = ("grad_cam", "input_gradient", "integrated_gradients", "gradient_shap")
METRICS = ("energy_in_mask", "iou", "dec")


def evaluate_run(run_directory: Path, explainer: str) -> dict:
    settings = {"explainer": explainer, "max_examples": 64, "max_perturbed": 0, "brief": True}
    flags = [f"--config.eval.{key}={value}" for key, value in settings.items()]
    with tempfile.TemporaryDirectory() as output_directory, contextlib.redirect_stdout(sys.stderr):
        main(["evaluate", f"--workdir={run_directory}", f"--out={output_directory}", *flags])
        results = json.loads((Path(output_directory) / "results.json").read_text())
    metrics = {name: results["out_of_domain"][name] for name in METRICS}
    return {"explainer": explainer, "method": results["method"], **metrics}


if __name__ == "__main__":
    run_directories = [
        path.parent
        for method_directory in sys.argv[1:]
        for path in Path(method_directory).glob("*/*/results.json")
    ]
    scores = pd.DataFrame(
        evaluate_run(run_directory, explainer)
        for explainer in EXPLAINERS
        for run_directory in run_directories
    )
    summary = scores.groupby(["explainer", "method"], sort=False).agg(["mean", "sem"])
    summary.columns = summary.columns.map(" ".join)
    summary.to_csv(sys.stdout, float_format="%.3g")
