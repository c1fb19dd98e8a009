"""What a checkpoint must agree on with the call that resumes it, as stored in `loop.json`."""

import dataclasses
from typing import Any

import jax
import numpy as np

from dre_jax.core.types import Method, Model, Variables
from dre_jax.data.dataset import Dataset, hash_arrays
from dre_jax.training.options import TrainOptions

_EXTENSIBLE_OPTIONS = ("steps", "eval_every")
_HASHED_EXAMPLES = 16


def describe_method(method: Method) -> dict[str, Any]:
    """Returns the declared name and arguments of a method; without a `spec`, only a name."""
    if method.spec is None:
        name = getattr(method.loss, "__qualname__", type(method.loss).__name__)
        return {"method": name.partition(".")[0]}
    arguments = {
        f"method.{name}": value if isinstance(value, int | float) else str(value)
        for name, value in method.spec.arguments
    }
    return {"method": method.spec.name, **arguments}


def describe_options(options: TrainOptions) -> dict[str, Any]:
    """Returns the options that cannot change when a run resumes."""
    fields = dataclasses.asdict(options)
    return {name: value for name, value in fields.items() if name not in _EXTENSIBLE_OPTIONS}


def describe_inputs(model: Model, variables: Variables, data: Dataset) -> dict[str, Any]:
    """Returns hashes of the initial model and of some examples, for runs that have no config.

    Only the signs of the variables are hashed, since an initializer rounds differently on each
    backend.
    """
    leaves = jax.tree.leaves(jax.device_get(variables))
    signs = [
        np.append(np.packbits(np.asarray(leaf) > 0), np.uint8(np.ndim(leaf))) for leaf in leaves
    ]
    indices = np.linspace(0, len(data) - 1, _HASHED_EXAMPLES, dtype=int)
    return {
        "model": hash_arrays(np.uint8([model.repeatable]), *signs),
        "examples": hash_arrays(data.inputs(indices)),
    }
