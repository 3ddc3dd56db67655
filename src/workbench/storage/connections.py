"""The process's SQLite connections, which are all closed before it forks.

A child inherits SQLite's record of the file locks, but not the locks. So it can neither use nor
close an inherited connection, and while one is open, even a new one to that file takes no locks.
"""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import Callable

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
        self._patience = 0.0
        self._users = 0
        with _slots_lock:
            _slots.add(self)

    def take(
        self, connect: Callable[[float], sqlite3.Connection], patience: float, *, queues: bool
    ) -> sqlite3.Connection | None:
        """Return the connection, which waits `patience` seconds for other processes.

        Unless it `queues`, it waits as long for another thread, and then returns None.
        """
        if not self._lock.acquire(timeout=-1 if queues else patience):
            return None
        try:
            if self._connection is None:
                self._connection, self._patience = connect(patience), patience
            elif patience != self._patience:
                self._connection.execute(f"PRAGMA busy_timeout = {patience * 1000:.0f}")
                self._patience = patience
        except BaseException:
            self._lock.release()
            raise
        self._users += 1
        return self._connection

    def give_back(self) -> None:
        self._users -= 1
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
