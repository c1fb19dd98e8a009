"""Training objectives. Each factory returns a `Method`, for `dj.fit` or `dj.make_step`.

The factories are cached: equal arguments give the same object, so compiled steps are reused.
"""

from dre_jax.methods.registry import (
    METHODS,
    cgc,
    coral,
    dre,
    dre_masked,
    dre_release,
    erm,
    group_dro,
    guided,
    irm,
    mixup,
    vrex,
)

__all__ = [
    "METHODS",
    "cgc",
    "coral",
    "dre",
    "dre_masked",
    "dre_release",
    "erm",
    "group_dro",
    "guided",
    "irm",
    "mixup",
    "vrex",
]
