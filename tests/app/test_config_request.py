import itertools

import pytest

import dre_jax as dj
from dre_jax.app import builders
from dre_jax.app.config_request import ConfigRequest, list_shipped_configs
from dre_jax.methods import METHODS
from dre_jax.methods.registry import MethodSpec


def test_every_shipped_config_resolves_with_every_method():
    configs = list_shipped_configs()
    assert {"demo", "images", "table", "grid", "terra"} <= set(configs)
    for name, method in itertools.product(configs, METHODS):
        request = ConfigRequest.parse(f"{name}:{method}", {})
        if method in ("diet", "dfr") and name in ("grid", "urban_land"):
            with pytest.raises(dj.UserError, match="does not support"):
                request.resolve()
        else:
            assert request.resolve().method == method


def test_registered_method_gets_config_section_and_is_built(monkeypatch):
    @dj.cached_factory
    def scaled_erm(*, weight=1.0):
        return dj.erm()

    monkeypatch.setitem(METHODS, "scaled_erm", MethodSpec(scaled_erm))
    config = ConfigRequest.parse("demo:scaled_erm", {"scaled_erm.weight": "3"}).resolve()
    assert builders.make_method(config) is scaled_erm(weight=3.0)
