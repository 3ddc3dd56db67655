"""The process's own standard input, and whether a person is at it."""

import sys
from typing import TextIO

_kept_input: TextIO | None = None


def keep_input() -> None:
    """Go on reading today's `sys.stdin`, also once the user's code has been given another."""
    global _kept_input
    _kept_input = sys.stdin


def standard_input() -> TextIO:
    return _kept_input or sys.stdin


def can_ask_at_terminal() -> bool:
    keyboard, screen = standard_input(), sys.__stderr__ if _kept_input else sys.stderr
    return bool(keyboard and screen and keyboard.isatty() and screen.isatty())
