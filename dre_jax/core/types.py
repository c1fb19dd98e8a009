"""The types that the layers of the package share.

`Model`, `Explainer` and `Method` hold pure functions and are hashable, so they can be static
arguments of `jax.jit`. The others are pytrees of arrays.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import jax
from jax import Array

from dre_jax.core.specs import FactorySpec

PyTree = Any
Variables = Mapping[str, PyTree]
"""The trained `"params"`, beside any other collections (the model's *state*)."""
Augment = Callable[[Array, Array], Array]
"""A random function `(key, x) -> x` of the inputs alone."""


class DownstreamFn(Protocol):
    """The part of a network that follows the explained layer."""

    def __call__(self, activations: Array, *, dropout: bool = False) -> Array: ...


class ApplyFn(Protocol):
    def __call__(
        self, variables: Variables, x: Array, *, train: bool = False, key: Array | None = None
    ) -> tuple[Array, Variables]: ...


class SplitFn(Protocol):
    def __call__(
        self,
        variables: Variables,
        x: Array,
        *,
        train: bool = False,
        key: Array | None = None,
        layer: str | None = None,
    ) -> tuple[Array, Variables, DownstreamFn]: ...


class Model(NamedTuple):
    """A network as two pure functions.

    Attributes:
        apply: Returns the outputs and the collections of state that changed.
        split: Returns the activations of `layer` (by default, the explained layer), the state
            that changed, and the rest of the network as a closure, as `jax.vjp` does.
        repeatable: Whether, in training, an example's output depends on that example alone: no
            dropout, no live batch norm. DRE then mixes fewer pairs at no cost in variance.
        head: The key in `params` of the last layer, for training it first.
        backbone: For a built-in network, what feature extraction and exports need; hashable.
    """

    apply: ApplyFn
    split: SplitFn
    repeatable: bool = False
    head: str | None = None
    backbone: Any = None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Batch:
    """Examples from all training domains, in any order.

    Attributes:
        x: Inputs, channels last. `uint8` images are scaled to [0, 1] by the train step.
        y: Integer classes, or float targets (NaN where a dense target is missing).
        domain: The domain of each example, from 0 to `num_domains - 1`.
        mask: Foreground masks with one value per pixel; all false for an example without one.
        subgroup: The subgroup index of each example.
        logit_offset: `[N, K]`, the log-probabilities of a model of the shortcut.
    """

    x: Array
    y: Array
    domain: Array
    num_domains: int = dataclasses.field(metadata={"static": True})
    mask: Array | None = None
    subgroup: Array | None = None
    logit_offset: Array | None = None


Transform = Callable[[Array, Batch], Batch]
"""A random function `(key, batch) -> batch`, which can transform masks with their images."""


class Explanation(NamedTuple):
    """Raw, signed maps, with the outputs and the new state of the pass that made them."""

    maps: Array
    outputs: Array
    state: Variables


class AttributeFn(Protocol):
    def __call__(
        self,
        model: Model,
        variables: Variables,
        x: Array,
        target: Array | None = None,
        *,
        train: bool = False,
        key: Array | None = None,
    ) -> Explanation: ...


class Explainer(NamedTuple):
    """An attribution method.

    Attributes:
        attribute: Explains `target`, or the predicted class if that is `None`.
        show: Turns raw maps into one value per pixel (or a column), given the shape of the input.
        scale: Puts raw maps on a common scale, for comparing them between examples.
        spec: The name and arguments of the factory that built it, if known.
    """

    attribute: AttributeFn
    show: Callable[[Array, tuple[int, ...]], Array]
    scale: Callable[[Array], Array]
    spec: FactorySpec | None = None


class Aux(NamedTuple):
    """The auxiliary output of a loss: named terms to log, and the updated states."""

    terms: Mapping[str, Array]
    model_state: Variables
    method_state: PyTree = ()


class LossFn(Protocol):
    def __call__(
        self,
        model: Model,
        variables: Variables,
        batch: Batch,
        state: PyTree,
        step: Array,
        key: Array,
    ) -> tuple[Array, Aux]: ...


def init_empty_state(num_domains: int) -> PyTree:
    """Returns the state of a stateless method."""
    del num_domains
    return ()


class Method(NamedTuple):
    """A training objective, in the shape of an optax transformation.

    Attributes:
        loss: Returns the scalar to minimize, and an `Aux`.
        init: Returns the method's initial state, given the number of training domains.
        restart_step: The step at which the optimizer's state is reset, if any.
        spec: The name and arguments of the factory that built it, if known.
        needs_masks: Whether the loop must fill `Batch.mask`.
        needs_logit_offsets: Whether the loop fills `Batch.logit_offset` from a background model.
        grouping: If set, `Batch.domain` indexes these groups of the whole training set, `"domain"`
            or `"group"` (class x domain), and not the domains that one batch has sampled.
    """

    loss: LossFn
    init: Callable[[int], PyTree] = init_empty_state
    restart_step: int | None = None
    spec: FactorySpec | None = None
    needs_masks: bool = False
    needs_logit_offsets: bool = False
    grouping: str | None = None


class TrainState(NamedTuple):
    """Everything that a train step changes. `average` is `None` unless weights are averaged."""

    step: Array
    variables: Variables
    optimizer_state: PyTree
    method_state: PyTree
    average: Variables | None
