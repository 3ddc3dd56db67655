"""`--help` in plain words. Typer writes Python's types and inequalities into it."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from typer.core import TyperGroup

_BOUND = r"(-?\d+(?:\.\d+)?)"
_RANGES = {
    rf"{_BOUND}<=x<={_BOUND}": r"\1 to \2",
    rf"{_BOUND}<x<={_BOUND}": r"over \1, up to \2",
    rf"\bx>={_BOUND}": r"\1 or more",
    rf"\bx>{_BOUND}": r"over \1",
    rf"\bx<={_BOUND}": r"\1 or less",
}
_Record = tuple[str, str] | None


class PlainHelpGroup(TyperGroup):
    """The root command. It rewords the help of every command below it."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        _reword(self)


def _reword(command: Any) -> None:
    for parameter in command.params:
        parameter.get_help_record = partial(_record, parameter.get_help_record)
        parameter.get_usage_pieces = partial(_usage, parameter.get_usage_pieces)
    for below in getattr(command, "commands", {}).values():
        _reword(below)


def _record(original: Callable[[Any], _Record], context: Any) -> _Record:
    if (record := original(context)) is None:
        return None
    name, words = record
    name = re.sub(r"<([\w-]+(?:\|[\w-]+)+)>", r"\1", name)  # the choices stay
    is_option = name.startswith("-") and not name.startswith("-- ")
    name = re.sub(r" <.*", " VALUE" if is_option else "", name)
    for inequality, plain in _RANGES.items():
        words = re.sub(inequality, plain, words)
    return name, words


def _usage(original: Callable[[Any], list[str]], context: Any) -> list[str]:
    return [re.sub(r"^\{(.*)\}", r"\1", piece) for piece in original(context)]
