"""Where the lines, sentences and JSON values of a text begin and end."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import TypeAlias

Range: TypeAlias = tuple[int, int]

_LINE = re.compile(r"\S(?:[^\n]*\S)?")
_STOP = re.compile(r"""([.!?]["'”’)\]*_]*)[ \t]+(?=\S)|([。！？]+)(?=\S)""")
_NO_END = re.compile(
    r"(?:^\W*\d+|\b(?:[A-Z]|e\.g|i\.e|vs|cf|Mrs?|Ms|Dr|St|No|approx))\.$",
)
_STRING = r'"(?:[^"\\]|\\.)*"'
_JSON_VALUE = re.compile(rf"(?:{_STRING}\s*:\s*)?({_STRING}(?!\s*:)|[-\w.+]+)|{_STRING}")
_ESCAPED_LINE = re.compile(r"(?:[^\\]|\\[^n])+|\\n")


def lines(text: str, start: int = 0, end: int | None = None) -> list[Range]:
    """Return the lines that are not blank, without the space around them."""
    return [line.span() for line in _LINE.finditer(text, start, len(text) if end is None else end)]


def sentences(text: str, start: int = 0, end: int | None = None) -> list[Range]:
    """A line's end also ends a sentence, unless the next line goes on in lower case."""
    found: list[Range] = []
    for first, last in lines(text, start, end):
        if found and _is_wrapped(text, found[-1], first):
            first = found.pop()[0]
        for stop in _STOP.finditer(text, first, last):
            close = stop.end(1 if stop[1] else 2)
            goes_on = _NO_END.search(text[max(first, close - 12) : close])
            if not (goes_on or text[stop.end()].islower()):
                found.append((first, close))
                first = stop.end()
        found.append((first, last))
    return found


def _is_wrapped(text: str, before: Range, start: int) -> bool:
    is_prose = " " in text[before[0] : before[1]] and re.match(r"[\w,]", text[before[1] - 1])
    is_next = text.count("\n", before[1], start) == 1
    is_key = re.match(r"[\w.-]+\s*[:=,(]", text[start : start + 40])
    return bool(is_prose and is_next and text[start].islower() and not is_key)


def json_values(text: str) -> Iterator[tuple[Range, str, str]]:
    """Yield each plain value of a JSON text, how to show it, and what keeps the JSON valid there.

    A string of several sentences gives each. A text that is not an object or a list gives nothing.
    """
    try:
        if not isinstance(json.loads(text), dict | list):
            return
    except (ValueError, RecursionError):
        return
    for member in _JSON_VALUE.finditer(text):
        if member[1] in (None, "null", '""'):
            continue
        start, end = member.span(1)
        inside = [
            sentence
            for line in _ESCAPED_LINE.finditer(text, start + 1, end - 1)
            if text[start] == '"' and line[0] != "\\n"
            for sentence in sentences(text, *line.span())
        ]
        if len(inside) > 1:
            yield from (((first, last), text[first:last], "") for first, last in inside)
        else:
            yield (start, end), member[0], "null"
