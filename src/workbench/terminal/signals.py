"""SIGTERM and SIGHUP stop a command as Ctrl+C does, so it saves its work and tidies up."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from workbench.core import forks

_TIDYING_SECONDS = 15
_received: int | None = None
_stops: list[Callable[[], object]] = []


def stop_on_signals() -> None:
    for name in ("SIGTERM", "SIGHUP", "SIGBREAK"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) == signal.SIG_DFL:  # nohup's choice stays
            signal.signal(number, _handle)


def ending_status() -> int | None:
    """Return the exit status, as a shell would give it, if a signal has asked for the end."""
    return None if _received is None else 128 + _received


@contextmanager
def stopped_by(stop: Callable[[], object]) -> Iterator[None]:
    """Inside the block, a signal calls `stop` in place of raising KeyboardInterrupt."""
    _stops.append(stop)
    try:
        yield
    finally:
        _stops.remove(stop)


def end_as_if_by(number: int) -> None:
    global _received
    if _received is not None:  # a closed terminal sends SIGHUP twice
        return
    _received = number
    deadline = threading.Timer(_TIDYING_SECONDS, partial(os._exit, 128 + number))
    deadline.daemon = True
    deadline.start()
    if not _stops:
        raise KeyboardInterrupt
    _stops[-1]()


def _handle(number: int, frame: object) -> None:
    end_as_if_by(number)


def _restore_defaults() -> None:
    """`multiprocessing` ends a tool's workers with SIGTERM."""
    for number in signal.valid_signals():
        if signal.getsignal(number) is _handle:
            signal.signal(number, signal.SIG_DFL)


forks.reset_in_child(_restore_defaults)
