"""Who answers a question to a person: the front end that is running, if there is one."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias

AskPerson: TypeAlias = Callable[[str, str], Awaitable[str]]
"""Takes who asks and the question, and returns the answer."""

_person: ContextVar[AskPerson | None] = ContextVar("workbench_person", default=None)


@contextmanager
def answered_by(ask: AskPerson | None) -> Iterator[None]:
    """Send `ask` the questions of what starts inside the block."""
    token = _person.set(ask)
    try:
        yield
    finally:
        _person.reset(token)


def current_person() -> AskPerson | None:
    return _person.get()
