"""Scores a run on data, for the commands that write `results.json`."""

from typing import Any

from dre_jax.app import diagnostics
from dre_jax.app.output_files import PREDICTIONS_FILE, RESULTS_FILE
from dre_jax.app.report_data import render_report_files
from dre_jax.app.run_directory import FORMAT
from dre_jax.app.runs import Run
from dre_jax.app.stages.registry import list_stages
from dre_jax.data.dataset import Dataset
from dre_jax.data.source import Source
from dre_jax.data.splits import Splits
from dre_jax.report.predictions_file import ScoredSplit, encode_predictions
from dre_jax.report.text_summary import summarize_results
from dre_jax.runtime import files


def make_initial_results(
    method: str, data: Dataset, test_domain: str | None, notes: list[str]
) -> dict[str, Any]:
    """Returns the entries of `results.json` that do not depend on the model."""
    return {
        "format": FORMAT,
        "method": method,
        "test_domain": test_domain,
        "classes": list(data.classes),
        "data_problems": dict(data.counts),
        "notes": notes,
    }


def diagnose_untrained_run(run: Run, splits: Splits) -> Run:
    """Returns `run` with the notes that are known before training. A wrong layer raises here."""
    notes = diagnostics.diagnose_data(run.config, splits)
    notes += diagnostics.diagnose_model(run.config, run.model, run.variables, splits.in_domain)
    in_domain_split = "validation" if splits.in_domain is splits.validation else "test"
    results = {"notes": notes, "in_domain_split": in_domain_split}
    return run._replace(results=run.results | results)


def score_run(run: Run, in_domain: Dataset, out_of_domain: Dataset | None) -> Run:
    """Returns `run` with the scores of all its stages recomputed.

    `score_notes` holds those of the `notes` that scoring added, so that the next scoring replaces
    them.
    """
    stale_notes = run.results.get("score_notes", ())
    notes = [note for note in run.results["notes"] if note not in stale_notes]
    results, score_notes = dict(run.results), []
    for stage in list_stages(run.config):
        stage_results = stage.evaluate(run, in_domain, out_of_domain)
        score_notes += [note for note in stage_results.get("notes", ()) if note not in notes]
        results |= stage_results
    return run._replace(
        results=results | {"notes": notes + score_notes, "score_notes": score_notes}
    )


def _get_in_domain_split_name(run: Run, has_held_out_data: bool) -> str:
    """Returns the value of the column `split` for the in-domain examples."""
    # Format 1 scored the validation split if it held out a domain and had no in-domain test.
    lacks_test_split = run.results["test_domain"] and not run.config.data.in_domain_test
    default = "validation" if run.history and lacks_test_split else "test"
    if run.results.get("in_domain_split", default) == "validation":
        return "validation"
    return "in_domain_test" if has_held_out_data else "test"


def _render_predictions(
    run: Run, in_domain: Dataset | None, out_of_domain: Dataset | None
) -> bytes:
    predict_fn = list_stages(run.config)[-1].predict
    in_domain_name = _get_in_domain_split_name(run, out_of_domain is not None)
    scored_splits = [
        ScoredSplit(name, data, predict_fn(run, data))
        for name, data in ((in_domain_name, in_domain), ("test", out_of_domain))
        if data is not None
    ]
    return encode_predictions(scored_splits, run.encoding.target.mean if run.encoding else 0)


def render_evaluation_files(
    run: Run, source: Source, in_domain: Dataset | None, out_of_domain: Dataset | None
) -> dict[str, bytes]:
    """Returns the report, the predictions and, last, `results.json`, by file name."""
    notes = list(dict.fromkeys([*run.results["notes"], *run.results.get("score_notes", ())]))
    run = run._replace(results=run.results | {"notes": notes})
    report_files = render_report_files([run], in_domain, out_of_domain, source.raster)
    return {
        **report_files,
        PREDICTIONS_FILE: _render_predictions(run, in_domain, out_of_domain),
        RESULTS_FILE: files.encode_json(run.results),
    }


def score_trained_run(run: Run, splits: Splits) -> Run:
    """Returns `run` with its scores on the test sets of `splits`."""
    return score_run(run, splits.in_domain, splits.out_of_domain)


def render_run_files(run: Run, source: Source, splits: Splits) -> dict[str, bytes]:
    """Returns the outputs of a scored run on its own data, by file name."""
    return render_evaluation_files(run, source, splits.in_domain, splits.out_of_domain)


def format_summary(results: dict[str, Any]) -> str:
    """Returns the summary line that the commands print, and a line for each note on the scores."""
    summary = f"{results['method']}: {' '.join(summarize_results(results))}"
    return "\nNote: ".join([summary, *results.get("score_notes", ())])
