"""The declared identity of a method or an explainer: its factory's name and arguments."""

import functools
import hashlib
import inspect
import numbers
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, Protocol, Self

import numpy as np


class FactorySpec(NamedTuple):
    """A factory call, compared and hashed by value.

    `str(spec)` is the same in every process, and for equal numbers such as `1` and `1.0`. It
    shows an argument that has no literal form, such as a function, only by its name or type.

    Attributes:
        name: The name of the factory.
        arguments: `(name, value)` pairs in signature order, defaults included. An argument that
            has a spec is recorded as that spec.
    """

    name: str
    arguments: tuple[tuple[str, Hashable], ...]

    def __str__(self) -> str:
        arguments = ", ".join(f"{name}={_format_value(value)}" for name, value in self.arguments)
        return f"{self.name}({arguments})"


class _ArrayKey(NamedTuple):
    """Identifies an array argument by its contents."""

    dtype: str
    shape: tuple[int, ...]
    digest: str

    def __str__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} {self.digest}>"


def _to_hashable(value: Any) -> Any:
    """Returns `value` or, if it is or contains an array or a container, a key of its contents."""
    match value:
        case list() | tuple() if not hasattr(value, "_fields"):
            return tuple(map(_to_hashable, value))
        case Mapping():
            return tuple((key, _to_hashable(item)) for key, item in value.items())
        case set():
            return frozenset(value)
        case _ if hasattr(value, "__array__") and not isinstance(value, np.generic):
            array = np.asarray(value)
            digest = hashlib.sha256(array.tobytes()).hexdigest()[:16]
            return _ArrayKey(array.dtype.name, array.shape, digest)
    return value


def _format_value(value: object) -> str:
    match value:
        case None | bool() | str():
            return repr(value)
        case numbers.Integral():
            return str(value)
        case numbers.Real():
            return repr(float(value)).removesuffix(".0")
        case FactorySpec() | _ArrayKey():
            return str(value)
        case tuple() if type(value) is tuple:
            return f"({', '.join(map(_format_value, value))})"
        case _:  # The default repr contains a memory address.
            return f"<{getattr(value, '__qualname__', type(value).__qualname__)}>"


class _Record(Protocol):
    def _replace(self, *, spec: FactorySpec | None) -> Self: ...


def cached_factory[**P, R: _Record](factory: Callable[P, R]) -> Callable[P, R]:
    """Caches a factory by the values of its arguments, and sets the `spec` of its result.

    Calls with equal arguments, whether positional, keyword or default, return the same object,
    so `jax.jit` reuses the code compiled for it.

    Args:
        factory: Returns a named tuple with the field `spec`. Its arguments are compared by value
            if they are hashable, arrays or containers of these; any other prevents caching.

    Returns:
        A function with the signature and docstring of `factory`.
    """
    signature = inspect.signature(factory)
    cache: dict[tuple[tuple[str, Any], ...], R] = {}

    @functools.wraps(factory)
    def cached_fn(*args: P.args, **kwargs: P.kwargs) -> R:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        key = tuple((name, _to_hashable(value)) for name, value in bound.arguments.items())
        arguments = tuple((name, getattr(value, "spec", None) or value) for name, value in key)

        def build_record() -> R:
            return factory(*args, **kwargs)._replace(spec=FactorySpec(factory.__name__, arguments))

        try:
            record = cache.get(key)
        except TypeError:  # An argument is unhashable, so the spec records only the types.
            arguments = tuple((name, _format_value(value)) for name, value in arguments)
            return build_record()
        return cache.setdefault(key, build_record()) if record is None else record

    return cached_fn
