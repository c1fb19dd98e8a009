"""The methods that configs and sweeps can name. A new method is one file and one entry here."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from dre_jax.core.types import Method
from dre_jax.methods.cgc import cgc
from dre_jax.methods.coral import coral
from dre_jax.methods.dre import dre
from dre_jax.methods.dre_masked import dre_masked
from dre_jax.methods.dre_release import dre_release
from dre_jax.methods.erm import erm
from dre_jax.methods.group_dro import group_dro
from dre_jax.methods.guided import guided
from dre_jax.methods.irm import irm
from dre_jax.methods.mixup import mixup
from dre_jax.methods.vrex import vrex


class MethodSpec(NamedTuple):
    """A method as the command line sees it.

    Attributes:
        factory: Returns the training objective. Its keyword arguments are the config keys of the
            section with its name. `None` marks a method that tunes the model which the
            `base_method` of its own section has trained.
        search_space: For each argument, the range of `log10` of a sweep trial's multiplier.
        settings: The config keys that selecting the method changes.
    """

    factory: Callable[..., Method] | None
    search_space: Mapping[str, tuple[float, float]] = {}
    settings: Mapping[str, Any] = {}


WARM_AND_AVERAGED = {"train.head_steps": 50, "train.average_from": 0, "train.average_power": 1.0}
_PLUS_SETTINGS = {**WARM_AND_AVERAGED, "train.restyle": 0.5}
_DRE_SPACE = {"consistency": (-1.0, 0.7), "sparsity": (-1.0, 0.7), "mixed_task": (-1.0, 1.0)}

METHODS = {
    "erm": MethodSpec(erm),
    "irm": MethodSpec(irm, {"weight": (-3.0, 3.0), "anneal_steps": (-1.0, 0.7)}),
    "group_dro": MethodSpec(group_dro, {"eta": (-1.0, 1.0)}),
    "mixup": MethodSpec(mixup, {"alpha": (-0.3, 1.7)}),
    "coral": MethodSpec(coral, {"weight": (-1.0, 1.0)}),
    "vrex": MethodSpec(vrex, {"weight": (-2.0, 3.0), "anneal_steps": (-1.0, 0.7)}),
    "cgc": MethodSpec(cgc, {"weight": (-1.0, 0.7)}),
    "dre_release": MethodSpec(dre_release, _DRE_SPACE),
    "dre": MethodSpec(dre, _DRE_SPACE),
    "erm_plus": MethodSpec(erm, settings=_PLUS_SETTINGS),  # The control for `dre_plus`.
    "dre_plus": MethodSpec(dre, _DRE_SPACE, {**_PLUS_SETTINGS, "data.match_labels": True}),
    "dre_masked": MethodSpec(
        dre_masked, {"consistency": (-1.0, 1.0), "map_consistency": (-1.0, 1.0)}
    ),
    "guided": MethodSpec(guided, {"weight": (-1.0, 1.0)}),
    "dfr": MethodSpec(None),
    "diet": MethodSpec(None),
}


def get_config_section(method_name: str) -> str:
    """Returns the name of the config section that holds the arguments of a method."""
    spec = METHODS.get(method_name)
    return spec.factory.__name__ if spec and spec.factory else method_name
