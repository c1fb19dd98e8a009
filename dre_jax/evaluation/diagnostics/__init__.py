"""Notes on data and models, which `check`, `train`, `dj.evaluate` and the report all show.

Each function returns one sentence for each problem that it finds.
"""

from dre_jax.evaluation.diagnostics.features import diagnose_features
from dre_jax.evaluation.diagnostics.pairs import diagnose_pairing
from dre_jax.evaluation.diagnostics.predictions import diagnose_predictions
from dre_jax.evaluation.diagnostics.resolution import diagnose_resolution
from dre_jax.evaluation.diagnostics.splits import diagnose_splits

__all__ = [
    "diagnose_features",
    "diagnose_pairing",
    "diagnose_predictions",
    "diagnose_resolution",
    "diagnose_splits",
]
