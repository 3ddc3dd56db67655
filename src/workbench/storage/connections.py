"""The process's SQLite connections, which are all closed before it forks.

A child inherits SQLite's record of the file locks, but not the locks. So it can neither use nor
close an inherited connection, and while one is open, even a new one to that file takes no locks.
"""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from workbench.core import forks

_RETRY_SECONDS = 0.5
_slots: set[Slot] = set()
_slots_lock = forks.Lock()
_forking = threading.local()


class Slot:
    """The place of one connection, which one thread at a time may use."""

    def __init__(self, *, is_file: bool) -> None:
        self._is_file = is_file
        self._lock = forks.Lock()
        self._connection: sqlite3.Connection | None = None
        self._users = 0
        with _slots_lock:
            _slots.add(self)

    @contextmanager
    def using(
        self, connect: Callable[[], sqlite3.Connection], patience: float = -1
    ) -> Iterator[sqlite3.Connection | None]:
        """Give None if another thread kept it for more than `patience` seconds."""
        if not self._lock.acquire(timeout=patience):
            yield None
            return
        try:
            if self._connection is None:
                self._connection = connect()
            self._users += 1
            try:
                yield self._connection
            finally:
                self._users -= 1
        finally:
            self._lock.release()

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
                self._connection = None

    def discard(self) -> None:
        self.close()
        _slots.discard(self)


def _close_all() -> None:
    """Wait for the transactions of other threads, and keep them from starting more."""
    _forking.held = []
    while not _hold_all():
        _release_all()  # a thread that has one of the locks may be waiting for another
    for slot in _slots.copy():
        if slot._is_file and not slot._users:
            slot.close()


def _hold_all() -> bool:
    _slots_lock.acquire()
    _forking.held.append(_slots_lock)
    for slot in _slots.copy():
        if not slot._lock.acquire(timeout=_RETRY_SECONDS):
            return False
        _forking.held.append(slot._lock)
    return True


def _release_all() -> None:
    held = getattr(_forking, "held", [])
    while held:
        held.pop().release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_close_all, after_in_parent=_release_all, after_in_child=_release_all
    )
