"""Turns Ctrl-C and SIGTERM into an orderly end of the running experiments."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


class Interruption:
    """One run's view of the signals. Only the main thread can catch them, and it tells every run."""

    def __init__(self) -> None:
        self.signal: int | None = None

    @property
    def why(self) -> str:
        return "the script got SIGTERM" if self.signal == signal.SIGTERM else "it was interrupted by Ctrl-C"


_active: set[Interruption] = set()


@contextlib.contextmanager
def watch() -> Iterator[Interruption]:
    """Catches both signals meanwhile. Then the earlier handlers are back, and a SIGTERM is passed on."""
    own = Interruption()

    def handle(number: int, frame: Any) -> None:
        if number == signal.SIGINT and own.signal is not None:
            raise KeyboardInterrupt
        for interruption in list(_active):
            interruption.signal = number

    is_main = threading.current_thread() is threading.main_thread()
    earlier = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if is_main}
    # `None` is a handler from outside Python, which could not be put back.
    earlier = {number: handler for number, handler in earlier.items() if handler is not None}
    if earlier.get(signal.SIGTERM) == signal.SIG_IGN:
        del earlier[signal.SIGTERM]
    _active.add(own)
    try:
        for number in earlier:
            signal.signal(number, handle)
        yield own
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        _active.discard(own)
        if own.signal == signal.SIGTERM and signal.SIGTERM in earlier:
            if earlier[signal.SIGTERM] == signal.SIG_DFL:
                # A killed process's status, but with `finally` blocks run and files flushed.
                raise SystemExit(128 + signal.SIGTERM)
            signal.raise_signal(signal.SIGTERM)
