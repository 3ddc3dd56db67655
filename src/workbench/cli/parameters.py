"""Parameters that can be read without typer, for the commands that people wait for most.

Typer and the pydantic that it loads would add over a third to the time of `ask`. So a command line
that is plainly right is read here, and typer gets every other: it helps, or says what is wrong.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_type_hints


class Option(NamedTuple):
    """In `Annotated`, as `typer.Option` is: for a `bool`, text, a path, or a list of texts."""

    flag: str
    help: str
    metavar: str | None = None


class Argument(NamedTuple):
    """In `Annotated`, as `typer.Argument` is: for one text that may be left out."""

    help: str
    metavar: str


def read_plainly(command: Callable[..., None], words: Sequence[str]) -> dict[str, Any] | None:
    """Return the keywords that `words` give `command`, or None if they are for typer to read."""
    options: dict[str, tuple[str, object]] = {}
    arguments: list[str] = []
    for name, hint in get_type_hints(command, include_extras=True).items():
        match get_args(hint):
            case kind, Option(flag=flag):
                options[flag] = name, kind
            case _, Argument():
                arguments.append(name)
    given: dict[str, Any] = {}
    rest = iter(words)
    for word in rest:
        if not word.startswith("-") and arguments:
            given[arguments.pop(0)] = word
            continue
        flag, has_value, written = word.partition("=")
        name, kind = options.get(flag, ("", None))
        if kind is bool and not has_value:
            given[name] = True
        elif not (value := written if has_value else next(rest, None)):
            return None
        elif kind == str | None:
            given[name] = value
        elif kind == list[str] | None:
            given.setdefault(name, []).append(value)
        elif kind == Path | None and (os.access(value, os.R_OK) or not os.path.exists(value)):
            given[name] = Path(value)
        else:
            return None
    return given
