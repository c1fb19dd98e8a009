"""The exceptions that the command line reports without a traceback."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping


class UserError(ValueError):
    """Invalid settings, data or files. The command line prints it without a traceback."""


class TrainingInterrupted(Exception):
    """A loop received SIGTERM and stopped at a point from which it can resume."""


def format_choices(items: Iterable[object], limit: int = 30) -> str:
    """Joins `items` with commas, truncated after `limit` items."""
    names = [str(item) for item in items]
    suffix = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + suffix


def lookup_choice[T](kind: str, name: str, choices: Mapping[str, T]) -> T:
    """Returns `choices[name]`, or raises a `UserError` that lists the valid names."""
    if name not in choices:
        raise UserError(f"Unknown {kind} {name!r}. Choose from: {format_choices(choices)}.")
    return choices[name]


def check_at_least(minimum: float, **values: float) -> None:
    """Raises a `UserError` that names the first of `values` below `minimum`."""
    for name, value in values.items():
        if not value >= minimum:
            raise UserError(f"{name} must be at least {minimum}, got {value}.")


@contextlib.contextmanager
def report_corrupt_file(path: object, *parse_errors: type[Exception]) -> Iterator[None]:
    """Converts `parse_errors` into a one-line `UserError` that names `path`."""
    try:
        yield
    except UserError:
        raise
    except parse_errors as error:
        cause = str(error).strip().partition("\n")[0][:200].rstrip(".")
        raise UserError(f"{path} is corrupt or truncated: {cause}.") from error
