"""The interface of a stage."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from dre_jax.app import builders
from dre_jax.app.run_directory import RunMetadata
from dre_jax.app.runs import Run
from dre_jax.app.stages.outputs import predict_rows
from dre_jax.core.types import Model, Variables
from dre_jax.data.dataset import Dataset
from dre_jax.data.splits import Splits


class StageReport(NamedTuple):
    """What a stage shows in the galleries of a report.

    Attributes:
        map_examples: Returns titled maps of some examples, given their predicted classes. The
            first entry is the main one.
        list_galleries: Returns further galleries, each as a title, images, and titled maps.
    """

    map_examples: Callable[[Run, Dataset, np.ndarray | None], Mapping[str, np.ndarray]]
    list_galleries: Callable[[Run], Sequence[tuple[str, np.ndarray, Mapping[str, np.ndarray]]]] = (
        lambda run: ()
    )


class Stage(NamedTuple):
    """One training procedure in a run, and how its model is scored, explained and reported.

    Attributes:
        train: Returns the run with new variables and results. It resumes from its own checkpoints.
        evaluate: Returns entries of `results.json`, given the in-domain and out-of-domain data.
        explain: Returns the outputs of a model and its maps, given inputs and a batch size.
        report: The maps that the report shows.
        predict: Returns the outputs `[N, K]` of the run's model on a data set.
        map_name: The prefix of the map columns in the `predictions.csv` of a table.
        configure: Completes a config in place and checks it, given the user's overrides.
        build_model: Returns the initial model, if this is the first stage.
        resolve_architecture: Returns the stored description of that model.
        is_extensible: Whether a larger `train.steps` continues a run with this config.
    """

    train: Callable[[Run, Splits], Run]
    evaluate: Callable[[Run, Dataset, Dataset | None], dict[str, Any]]
    explain: Callable[[Run, Model, np.ndarray, int], tuple[np.ndarray, np.ndarray]]
    report: StageReport
    predict: Callable[[Run, Dataset], np.ndarray] = predict_rows
    map_name: str = "attribution"
    configure: Callable[[ConfigDict, Mapping[str, Any]], None] = lambda config, overrides: None
    build_model: Callable[[RunMetadata], tuple[Model, Variables]] = lambda metadata: (
        builders.make_model(*metadata)
    )
    resolve_architecture: Callable[[ConfigDict], builders.Architecture] = (
        builders.resolve_architecture
    )
    is_extensible: Callable[[ConfigDict], bool] = lambda config: False
