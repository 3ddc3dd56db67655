"""State that stays sound in a forked child, where only the thread that forked lives on."""

from __future__ import annotations

import _imp
import inspect
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from types import FrameType
from typing import Any

_IMPORT_SECONDS = 20
_locks: weakref.WeakSet[Lock] = weakref.WeakSet()
_functions: list[Callable[[], object]] = []
_methods: dict[object, tuple[weakref.ref[Any], Callable[[Any], object]]] = {}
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
        _methods[key] = weakref.ref(reset.__self__, lambda _: forget(key, None)), reset.__func__
    else:
        _functions.append(reset)


def abandon(*inherited: object) -> None:
    """Keep the parent's connections and tasks from being collected, which would close them."""
    _abandoned.extend(inherited)


def _finish_imports() -> None:
    """Wait for the imports that our calls make on first use, and let no other begin.

    A child would find such a module half made, and its lock held for ever.
    """
    deadline = time.monotonic() + _IMPORT_SECONDS  # the import may be waiting for this thread
    _imp.acquire_lock()
    while time.monotonic() < deadline and any(
        thread != threading.get_ident() and _is_importing_for_us(frame)
        for thread, frame in sys._current_frames().items()
    ):
        _imp.release_lock()
        time.sleep(0.01)
        _imp.acquire_lock()


def _is_importing_for_us(frame: FrameType | None) -> bool:
    is_importing = False
    while frame:
        is_importing = is_importing or frame.f_code.co_name == "_find_and_load"
        if is_importing and _is_ours(frame.f_globals.get("__name__")):
            return True
        frame = frame.f_back
    return False


def _is_ours(module: object) -> bool:
    return str(module).partition(".")[0] == "workbench"


def _free_cached_properties() -> None:
    """Before Python 3.12, each has one lock for all its instances."""
    modules = [module for name, module in sys.modules.copy().items() if _is_ours(name)]
    kinds = {item for m in modules for item in vars(m).values() if issubclass(type(item), type)}
    for kind in kinds:
        for member in vars(kind).values():
            if type(member) is cached_property:
                vars(member)["lock"] = threading.RLock()


def _after_fork() -> None:
    with suppress(RuntimeError):  # a server that forks in C may run this hook alone
        _imp.release_lock()
    for lock in list(_locks):
        lock._free()
    if sys.version_info < (3, 12):
        _free_cached_properties()
    for reset in _functions:
        reset()
    for reference, method in list(_methods.values()):
        if (owner := reference()) is not None:
            method(owner)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_finish_imports, after_in_parent=_imp.release_lock, after_in_child=_after_fork
    )
