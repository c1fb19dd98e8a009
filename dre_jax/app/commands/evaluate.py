"""The command `evaluate`: scores a finished run, or weights that were trained elsewhere."""

import argparse
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from dre_jax import inference
from dre_jax.app import builders, run_data, scoring, sources
from dre_jax.app.config import apply_overrides
from dre_jax.app.config_request import ConfigRequest
from dre_jax.app.console import log_progress, print_result
from dre_jax.app.output_files import (
    EVALUATION_FILES,
    REPORT_FILE,
    RESULTS_FILE,
    choose_output_directory,
    slugify,
)
from dre_jax.app.runs import Run, open_run
from dre_jax.core.errors import UserError, format_choices
from dre_jax.data import names
from dre_jax.data.dataset import Dataset
from dre_jax.data.registry import DATA_KINDS
from dre_jax.data.source import Source
from dre_jax.data.splits import select_test_sets
from dre_jax.data.tabular.formats import is_table_file
from dre_jax.models import registry as model_registry
from dre_jax.models.weights import exports
from dre_jax.runtime import files


class _Evaluation(NamedTuple):
    """A scored run, and the data that its report shows."""

    run: Run
    source: Source
    in_domain: Dataset | None
    out_of_domain: Dataset | None


def _make_data_config(run: Run, overrides: Mapping[str, str]) -> ConfigDict:
    config = ConfigDict(run.config.to_dict())
    apply_overrides(config, overrides)
    root = Path(config.data.root).expanduser().absolute()
    config.data.root = str(root) if config.data.root else ""
    if (
        "data.root" in overrides
        and DATA_KINDS[config.data.kind].accepts_image_directory
        and (root.is_dir() or is_table_file(root))
        and not any(root.glob("eccv_18*"))
    ):
        # New images for a benchmark's model have the layout of the config `images`.
        config.data.update({**DATA_KINDS["images"].settings, **config.data.to_dict()})
        config.data.update({"kind": "images", "augment": False})
    return config


def _select_new_examples(
    source: Source, domain: str | None, training_digests: np.ndarray | None
) -> Dataset:
    """Returns the examples of `domain` that neither trained nor selected the model."""
    data, is_selected = source.data, np.ones(len(source.data), bool)
    if domain:
        is_selected = data.domains == names.find_index("domain", domain, data.domain_names)
    if training_digests is None:
        note = "The training data is unavailable, so examples that were trained on may be included."
        return dataclasses.replace(data[is_selected], notes=(*data.notes, note))
    is_trained = is_selected & run_data.find_training_examples(source, training_digests)
    if is_trained.sum() == is_selected.sum():
        raise UserError(f"All {is_trained.sum():,} examples in data.root were trained on.")
    if is_trained.any():
        data = dataclasses.replace(
            data,
            notes=(
                *data.notes,
                _format_trained_note(int(is_trained.sum()), int(is_selected.sum())),
            ),
            counts={**data.counts, "trained_on": int(is_trained.sum())},
        )
    return data[is_selected & ~is_trained]


def _format_trained_note(trained_count: int, count: int) -> str:
    return (
        f"{trained_count:,} of the {count:,} examples were trained on (they are in the training or "
        "validation split), and are left out of the test scores."
    )


def _evaluate_on_new_data(run: Run, source: Source, domain: str | None) -> _Evaluation:
    training_digests, in_domain, problem = run_data.read_training_digests(run), None, None
    try:
        run_source, splits = run_data.read_run_data(run)
        in_domain = splits.in_domain
        if training_digests is None:
            training_digests = run_data.compute_training_digests(run_source, splits)
    except UserError as error:
        problem = error
    data = _select_new_examples(source, domain, training_digests)
    data = sources.remap_classes(data, run.dataset["classes"])
    notes = list(data.notes)
    if in_domain is not None:
        results = scoring.score_run(run, in_domain, data).results
    else:
        notes.append(f"There are no in-domain scores, and DEC pairs within the new data. {problem}")
        results = scoring.score_run(run, data, None).results
        results["in_domain"], results["out_of_domain"] = None, results["in_domain"]
    for note in notes:
        log_progress(f"Note: {note}")
    results |= scoring.make_initial_results(results["method"], data, domain or "new data", notes)
    return _Evaluation(run._replace(results=results), source, in_domain, data)


def _evaluate_run(run: Run, overrides: Mapping[str, str]) -> _Evaluation:
    """Scores a run again. If the `data.*` keys name other data, that is the held-out set."""
    if fixed_keys := [key for key in overrides if not key.startswith(("eval.", "data."))]:
        raise UserError(f"evaluate --workdir takes eval.* and data.* keys, got {fixed_keys[0]}.")
    apply_overrides(run.config, {k: v for k, v in overrides.items() if k.startswith("eval.")})
    config = _make_data_config(run, overrides)
    source = None
    if any(key.startswith("data.") for key in overrides):
        source = sources.read_source(config, run.dataset)
        if source.data.fingerprint != run.dataset["fingerprint"]:
            return _evaluate_on_new_data(run, source, overrides.get("data.test_domain"))
    test_domain, requested_domain = run.config.data.test_domain, config.data.test_domain
    if names.canonicalize(requested_domain) != names.canonicalize(test_domain):
        raise UserError(
            f"data.test_domain must be {test_domain!r}, since the run trained on the other "
            f"domains, got {requested_domain!r}."
        )
    if source is None:
        source, splits = run_data.read_run_data(run)
    else:
        splits = sources.make_splits(run.config, source.data)
    if "data.root" in overrides:
        has_test_rows = splits.in_domain is not splits.validation
        note = _format_trained_note(
            len(splits.train) + has_test_rows * len(splits.validation), len(source.data)
        )
        log_progress(f"Note: {note}")
        run = run._replace(results=run.results | {"notes": [*run.results["notes"], note]})
    test_sets = splits.in_domain, splits.out_of_domain
    return _Evaluation(scoring.score_run(run, *test_sets), source, *test_sets)


def _assume_classes(classes: Sequence[str], num_outputs: int) -> list[str]:
    """Returns the class of each output of weights that name none. Numbers sort by value."""
    if not (classes and all(name.isdecimal() for name in classes)):
        return list(classes)
    by_index = {int(name): name for name in sorted(classes, key=int)}
    if max(by_index) < num_outputs:
        return [by_index.get(index, str(index)) for index in range(num_outputs)]
    return list(by_index.values())


def _evaluate_weights(config: ConfigDict, directory: epath.Path) -> _Evaluation:
    """Scores `model.weights` unchanged, including their head."""
    builders.make_evaluation_options(config)
    weights = model_registry.resolve_weights(config.model.name, config.model.weights)
    source = sources.read_source(config)
    architecture = builders.resolve_architecture(config)
    model, variables = builders.make_model(config, source.describe(), architecture, keep_head=True)
    num_outputs = inference.predict_rows(model, variables, source.data[:1]).shape[1]
    notes = list(source.data.notes)
    if not (classes := exports.read_exported_classes(weights)):
        classes = _assume_classes(source.data.classes, num_outputs)
        if classes:
            notes.append(
                "The weights have no `classes` metadata, so their outputs are taken to be, in "
                f"order: {format_choices(classes)}. `dj.export` writes that metadata."
            )
    data = sources.remap_classes(source.data, classes)
    if not (config.hooks or weights) or max(num_outputs, 2) != max(len(classes), 2):
        raise UserError(
            f"model.weights must be trained on the {len(classes)} classes of the data, got "
            f"{weights!r} with {num_outputs} outputs. To score a run, give its --workdir."
        )
    test_domain = sources.get_test_domain(config, data)
    test_sets = select_test_sets(data, test_domain)
    if skipped_count := len(data) - sum(len(part) for part in test_sets if part):
        notes.append(
            f"{skipped_count:,} examples are declared for training or selection, and are left out."
        )
    for note in notes:
        log_progress(f"Note: {note}")
    results = scoring.make_initial_results("given weights", data, test_domain, notes)
    config.method = "erm"  # No stage of the config's method has run on these weights.
    run = Run(directory, config, source.describe(), architecture, model, variables, results, [])
    return _Evaluation(scoring.score_run(run, *test_sets), source, *test_sets)


def run_command(flags: argparse.Namespace) -> int:
    if flags.workdir:
        run = open_run(flags.workdir)
        directory = choose_output_directory(
            flags.out, run.directory / "evaluations", EVALUATION_FILES
        )
        evaluation = _evaluate_run(run, flags.overrides)
    elif flags.config:
        config = ConfigRequest.parse(flags.config, flags.overrides).resolve()
        default_parent = epath.Path("runs") / f"{slugify(config.name)}-evaluations"
        directory = choose_output_directory(flags.out, default_parent, EVALUATION_FILES)
        evaluation = _evaluate_weights(config, directory)
    else:
        raise UserError("evaluate requires --workdir of a run, or --config with model.weights.")
    files.write_files(directory, scoring.render_evaluation_files(*evaluation))
    print_result(scoring.format_summary(evaluation.run.results))
    print_result(f"Results: {directory / RESULTS_FILE}\nReport: {directory / REPORT_FILE}")
    return 0
