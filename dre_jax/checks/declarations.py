"""What a run knows about its model's data, attached to the model for the input checks."""

import dataclasses
from typing import Any, NamedTuple

from jax import Array

from dre_jax.core.types import ApplyFn, Model, Variables


class Declaration(NamedTuple):
    """The data that a model was trained on.

    Attributes:
        example_shape: The shape of one input.
        classes: The class names in output order; empty for regression.
        features: The names along the last axis of a table or grid; empty for images.
    """

    example_shape: tuple[int, ...]
    classes: tuple[str, ...]
    features: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class _DeclaredApplyFn:
    apply_fn: ApplyFn
    declaration: Declaration

    def __call__(self, variables: Variables, x: Array, **options: Any) -> tuple[Array, Variables]:
        return self.apply_fn(variables, x, **options)


def attach_declaration(model: Model, declaration: Declaration | None) -> Model:
    """Returns a model that computes the same function, and that carries `declaration`."""
    if declaration is None:
        return model
    return model._replace(apply=_DeclaredApplyFn(model.apply, declaration))


def detach_declaration(model: Model) -> tuple[Model, Declaration | None]:
    """Inverts `attach_declaration`. The plain model shares its compiled code between runs."""
    if isinstance(model.apply, _DeclaredApplyFn):
        return model._replace(apply=model.apply.apply_fn), model.apply.declaration
    return model, None
