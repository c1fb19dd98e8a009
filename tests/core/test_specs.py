import inspect

import numpy as np
import pytest

import dre_jax as dj
from dre_jax.core.specs import FactorySpec, cached_factory


@cached_factory
def make_method(explainer=None, *, weight=1.0):
    """A docstring."""
    return dj.Method(lambda *arguments: weight)


def test_equal_arguments_return_same_object():
    assert make_method() is make_method(None, weight=1)


def test_spec_records_defaults_and_nested_specs():
    arguments = ("explainer", dj.grad_cam().spec), ("weight", 1.0)
    assert make_method(dj.grad_cam()).spec == FactorySpec("make_method", arguments)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (1, "1"),
        (1.0, "1"),
        (np.float64(0.5), "0.5"),
        (("a", None), "('a', None)"),
        (dj.grad_cam().spec, "grad_cam(layer=None, stop_gradient=False)"),
        (dj.grad_cam()._replace(spec=None), "<Explainer>"),
    ],
)
def test_spec_string_is_canonical(value, expected):
    assert str(FactorySpec("factory", (("value", value),))) == f"factory(value={expected})"


def test_signature_and_docstring_are_preserved():
    assert str(inspect.signature(make_method)) == "(explainer=None, *, weight=1.0)"
    assert make_method.__doc__ == "A docstring."


def test_array_arguments_are_compared_by_contents():
    assert make_method(weight=np.ones(3)) is make_method(weight=np.ones(3))
    assert make_method(weight=[1, 2]) is make_method(weight=(1, 2))
    assert str(make_method(weight=np.ones(3)).spec) != str(make_method(weight=np.zeros(3)).spec)


def test_unhashable_argument_bypasses_cache():
    weight = bytearray(1)
    method = make_method(weight=weight)
    assert method.loss() is weight
    assert isinstance(hash(method), int)
