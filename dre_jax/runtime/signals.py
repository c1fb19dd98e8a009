"""SIGTERM handling."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def handle_sigterm(handler: Callable[[], object]) -> Iterator[None]:
    """Calls `handler` on SIGTERM instead of exiting. Outside the main thread it has no effect."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGTERM, lambda *_: handler())
            stack.callback(signal.signal, signal.SIGTERM, previous or signal.SIG_DFL)
        yield
