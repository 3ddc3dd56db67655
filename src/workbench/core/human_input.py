"""Who answers a question to a person: the front end that is running, if there is one."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TextIO, TypeAlias

AskPerson: TypeAlias = Callable[[str, str], Awaitable[str]]
"""Takes who asks and the question, and returns the answer."""

_person: ContextVar[AskPerson | None] = ContextVar("workbench_person", default=None)
_kept_input: TextIO | None = None


@contextmanager
def answered_by(ask: AskPerson | None) -> Iterator[None]:
    """Send `ask` the questions of what starts inside the block."""
    token = _person.set(ask)
    try:
        yield
    finally:
        _person.reset(token)


def keep_input() -> None:
    """Go on reading today's `sys.stdin`, also once the user's code has been given another."""
    global _kept_input
    _kept_input = sys.stdin


def standard_input() -> TextIO:
    return _kept_input or sys.stdin


def can_ask_at_terminal() -> bool:
    keyboard, screen = standard_input(), sys.__stderr__ if _kept_input else sys.stderr
    return bool(keyboard and screen and keyboard.isatty() and screen.isatty())


def current_person() -> AskPerson | None:
    return _person.get()
