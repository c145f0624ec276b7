"""Ctrl-C within code that would swallow it, or turn it into another error."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def deferred_interrupt() -> Iterator[list[BaseException]]:
    """Ctrl-C joins this list of errors. The first that is still there at the end is raised."""
    errors: list[BaseException] = []
    usual = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if ours := usual and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, lambda *_: errors.append(KeyboardInterrupt()))
    try:
        yield errors
    finally:
        if ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)
    if errors:
        raise errors[0]
