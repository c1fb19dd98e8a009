"""Console output, which only the primary process prints."""

import sys

from dre_jax.runtime import sharding


def log_progress(text: str) -> None:
    """Prints a progress message to standard error."""
    if sharding.is_primary_process():
        print(text, file=sys.stderr, flush=True)


def print_result(text: str) -> None:
    """Prints the result of a command to standard output."""
    if sharding.is_primary_process():
        print(text)
