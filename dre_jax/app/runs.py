"""Opens finished runs."""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from etils import epath
from jax import Array
from ml_collections import ConfigDict

from dre_jax.app import builders
from dre_jax.app.output_files import BASE_MODEL_FILE, MODEL_FILE, RESULTS_FILE
from dre_jax.app.run_directory import is_finished, read_metadata, read_versioned_json
from dre_jax.checks.declarations import Declaration, attach_declaration, detach_declaration
from dre_jax.core.errors import UserError
from dre_jax.core.types import DownstreamFn, Model, Variables
from dre_jax.models.weights import exports
from dre_jax.runtime.metric_logger import LOG_FILE, LogRecord, read_history

if TYPE_CHECKING:
    from dre_jax.data.tabular.encoding import Encoding


class Run(NamedTuple):
    """A model with the settings, data description and results of its run.

    Attributes:
        dataset: The `classes`, `domains`, `example_shape` and `encoding` of its data.
        model: For regression on a table or grid, it predicts the standardized target.
        base: The variables before a post-training method such as DiET, if there is one.
    """

    directory: epath.Path
    config: ConfigDict
    dataset: dict[str, Any]
    architecture: builders.Architecture
    model: Model
    variables: Variables
    results: dict[str, Any]
    history: list[LogRecord]
    base: Variables | None = None

    @property
    def encoding(self) -> "Encoding | None":
        """The mapping from the columns of a table to the inputs of the model."""
        if not self.dataset["encoding"]:
            return None
        from dre_jax.data.tabular.encoding import Encoding  # It imports pandas, which is slow.

        return Encoding.from_json(self.dataset["encoding"])


def serialize_model(run: Run, variables: Variables) -> bytes:
    """Returns `variables` as a safetensors file, with the classes and preprocessing of `run`."""
    shape = run.dataset["example_shape"]
    preprocessing = run.dataset["encoding"] or {"shape": shape, "range": [0, 1]}
    return exports.serialize_variables(
        variables, run.dataset["classes"], preprocessing, model=run.model
    )


def _declare_data(run: Run) -> Declaration:
    features = tuple(encoding.features) if (encoding := run.encoding) else ()
    return Declaration(tuple(run.dataset["example_shape"]), tuple(run.dataset["classes"]), features)


def open_run(path: epath.PathLike) -> Run:
    """Opens a finished run. It needs neither the data nor the network."""
    directory = epath.Path(path).expanduser()
    config, dataset, architecture = read_metadata(directory)
    if not is_finished(directory):
        raise UserError(f"The run in {directory} is not finished. Repeat its command to resume.")
    model, template = builders.make_model(config, dataset, architecture, load_weights=False)

    def read_variables(name: str) -> Variables:
        content, source = (directory / name).read_bytes(), str(directory / name)
        return jax.tree.map(jnp.asarray, exports.deserialize_variables(content, template, source))

    # The log may continue with the steps of an extension that has not finished.
    history = [r for r in read_history(directory / LOG_FILE) if r["step"] <= config.train.steps]
    run = Run(
        directory,
        config,
        dataset,
        architecture,
        model,
        read_variables(MODEL_FILE),
        read_versioned_json(directory / RESULTS_FILE),
        history,
        read_variables(BASE_MODEL_FILE) if (directory / BASE_MODEL_FILE).exists() else None,
    )
    return run._replace(model=attach_declaration(model, _declare_data(run)))


def unstandardize_model(run: Run) -> Model:
    """Returns the model of `run`, with regression outputs in the units of the target column."""
    encoding = run.encoding
    if encoding is None or run.dataset["classes"]:
        return run.model
    model, declaration = detach_declaration(run.model)

    def unstandardize(outputs: Array) -> Array:
        return encoding.target.mean + encoding.target.deviation * outputs

    def apply_fn(variables: Variables, x: Array, **options: Any) -> tuple[Array, Variables]:
        outputs, state = model.apply(variables, x, **options)
        return unstandardize(outputs), state

    def split_fn(
        variables: Variables, x: Array, **options: Any
    ) -> tuple[Array, Variables, DownstreamFn]:
        activations, state, downstream_fn = model.split(variables, x, **options)

        def unstandardized_fn(activations: Array, *, dropout: bool = False) -> Array:
            return unstandardize(downstream_fn(activations, dropout=dropout))

        return activations, state, unstandardized_fn

    return attach_declaration(model._replace(apply=apply_fn, split=split_fn), declaration)


def load(path: epath.PathLike) -> tuple[Model, Variables]:
    """Returns the selected model of a finished run. `open_run` also gives its classes and results.

    The model remembers the run's task, classes and example shape, and later inputs are checked
    against them. If the config file of the run defines `get_model`, that file is executed again.
    """
    run = open_run(path)
    return unstandardize_model(run), run.variables
