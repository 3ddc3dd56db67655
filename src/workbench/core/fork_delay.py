"""Work that a fork waits for, since a child could not fix the locks of native code."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from workbench.core import forks

_MOST_SECONDS = 30
_changed = threading.Condition()
_inside: list[int] = []
_forking: list[int] = []


@contextmanager
def forks_delayed() -> Iterator[None]:
    """Have a fork by another thread wait for the block, which must wait for no other thread."""
    me = threading.get_ident()
    with _changed:
        _changed.wait_for(lambda: not _forking or me in _inside)
        _inside.append(me)
    try:
        yield
    finally:
        with _changed:
            _inside.remove(me)
            _changed.notify_all()


def _before() -> None:
    me = threading.get_ident()
    with _changed:
        _forking.append(me)
        _changed.wait_for(lambda: set(_inside) <= {me}, _MOST_SECONDS)


def _in_parent() -> None:
    with _changed:
        _forking.remove(threading.get_ident())
        _changed.notify_all()


def _in_child() -> None:
    global _changed
    _changed = threading.Condition()
    _inside[:] = [thread for thread in _inside if thread == threading.get_ident()]
    _forking.clear()


forks.reset_in_child(_in_child)
if hasattr(os, "register_at_fork"):
    # Registered after that of `forks`, so it runs first, while the blocks can still import.
    os.register_at_fork(before=_before, after_in_parent=_in_parent)
