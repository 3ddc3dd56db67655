"""Threads for blocking code. No job waits for one, and none outlives the block that it served."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from queue import SimpleQueue
from typing import TypeAlias

from workbench.core import forks

Job: TypeAlias = Callable[[], Callable[[], None]]
"""Does the work, and returns what tells its caller."""

_MOST_IDLE = 32  # so that thousands of turns that wait for a model do not hold a thread each
_block: ContextVar[object] = ContextVar("workbench.threads", default=None)
_lock = forks.Lock()
_open: set[object] = set()
_idle: dict[object, SimpleQueue[Job | None]] = {}
forks.reset_in_child(_open.clear)
forks.reset_in_child(_idle.clear)


@contextmanager
def reusing() -> Iterator[None]:
    """Keep a thread that is done for the block's next job: a new one takes a tenth of a round.

    It serves no other block, so what a tool leaves in a thread-local reaches no other turn.
    """
    token = _block.set(block := object())
    _open.add(block)
    try:
        yield
    finally:
        with _lock:
            _open.discard(block)
            if jobs := _idle.pop(block, None):
                jobs.put(None)
        _block.reset(token)


def start(job: Job) -> None:
    block = _block.get()
    with _lock:
        jobs = _idle.pop(block, None)
    if jobs:
        jobs.put(job)
    else:
        threading.Thread(target=_serve, args=(block, job), daemon=True).start()


def _serve(block: object, job: Job | None) -> None:
    jobs: SimpleQueue[Job | None] = SimpleQueue()
    while job:
        tell = job()
        with _lock:  # before the caller hears, so that its next job finds this thread
            if stays := block in _open and block not in _idle and len(_idle) < _MOST_IDLE:
                _idle[block] = jobs
        tell()
        job = jobs.get() if stays else None
