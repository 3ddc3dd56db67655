"""State that stays sound in a forked child, where only the thread that forked lives on."""

from __future__ import annotations

import inspect
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

_locks: weakref.WeakSet[Lock] = weakref.WeakSet()
_functions: list[Callable[[], object]] = []
_methods: dict[object, weakref.WeakMethod[Any]] = {}
_abandoned: list[object] = []


class Lock:
    """A reentrant lock that is free in a forked child if another thread held it at the fork."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(self)

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        return self._lock.acquire(blocking, timeout)

    def release(self) -> None:
        self._lock.release()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *error: object) -> None:
        self._lock.release()

    def _free(self) -> None:
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock = threading.RLock()


def reset_in_child(reset: Callable[[], object]) -> None:
    """Call `reset` in every forked child, once the locks are free. A method's object may die."""
    if inspect.ismethod(reset):
        key = object()
        forget = _methods.pop
        _methods[key] = weakref.WeakMethod(reset, lambda _: forget(key, None))
    else:
        _functions.append(reset)


def abandon(*inherited: object) -> None:
    """Keep the parent's connections and tasks from being collected, which would close them."""
    _abandoned.extend(inherited)


def _after_fork() -> None:
    for lock in list(_locks):
        lock._free()
    for reset in [*_functions, *(method() for method in _methods.copy().values())]:
        if reset is not None:
            reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
