"""Runs the diagnostics that need no trained model, for `check` and for `train`."""

from ml_collections import ConfigDict

from dre_jax import explainers
from dre_jax.app import builders
from dre_jax.app.config import get_training_method
from dre_jax.core.errors import check_at_least
from dre_jax.core.types import Model, Variables
from dre_jax.data.dataset import Dataset
from dre_jax.data.splits import Splits
from dre_jax.evaluation import diagnostics
from dre_jax.evaluation.diagnostics.resolution import compute_map_shape
from dre_jax.evaluation.prediction_metrics import find_positive_class
from dre_jax.methods.registry import get_config_section


def diagnose_data(config: ConfigDict, splits: Splits) -> list[str]:
    """Returns the notes on the splits and batches. A wrong `data.positive_class` raises here."""
    find_positive_class(splits.train, config.data.positive_class)
    check_at_least(1, **{"data.batch_per_domain": config.data.batch_per_domain})
    notes = diagnostics.diagnose_splits(splits)
    if get_config_section(get_training_method(config)) == "dre":
        section = config.data
        notes += diagnostics.diagnose_pairing(
            splits.train,
            section.batch_per_domain,
            section.match_labels,
            section.balance,
            section.domains_per_batch,
        )
    return notes


def diagnose_model(
    config: ConfigDict, model: Model, variables: Variables, data: Dataset
) -> list[str]:
    """Returns the notes on the maps of evaluation and of the method. A wrong layer raises here."""
    default = explainers.get_default_explainer((1, *data.example_shape), bool(data.classes))
    sections = config.eval, config.get(get_config_section(get_training_method(config)), {})
    notes = []
    for explainer in dict.fromkeys(
        builders.make_explainer(section) or default for section in sections if "layer" in section
    ):
        map_shape = compute_map_shape(model, variables, explainer, data)
        notes += diagnostics.diagnose_resolution(model, explainer, map_shape, data)
    return list(dict.fromkeys(notes))
