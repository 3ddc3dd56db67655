"""What the beginning of a JSON text says so far."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

_START = re.compile(r"\s*(?:```[\w+-]*\s*)?(?=[\[{])")
_TOKEN = re.compile(
    r'(?P<open>"(?:[^"\\]++|\\u[0-9a-fA-F]{4}|\\[^u])*+)(?P<closed>")?|[\[\]{},:]', re.DOTALL
)
_HALF_A_PAIR = re.compile(r"(?<!\\)((?:\\\\)*)\\u[dD][89abAB][0-9a-fA-F]{2}$")
_CLOSERS = {"[": "]", "{": "}"}


@dataclass(frozen=True)
class Completion:
    """`head + tail` is JSON. If `in_string`, they meet inside a string that is still growing."""

    head: str
    tail: str
    in_string: bool = False


def completions(text: str) -> Iterator[Completion]:
    """Yield ways to close `text`, each leaving out more of what is unfinished than the last.

    A number is left out until something follows it, since 12 may yet become 125.
    """
    if (start := _START.match(text)) is None:
        return
    text = text[start.end() :]
    closers: list[str] = []
    ends: list[int] = []  # for each open bracket, where its last whole member ends
    previous = ""
    for token in _TOKEN.finditer(text):
        sign = token[0]
        if token["open"]:
            is_value = closers[-1] == "]" or previous == ":"
            if not token["closed"]:
                if is_value:
                    head = _HALF_A_PAIR.sub(r"\1", text[: token.end()])
                    yield Completion(head, '"' + "".join(reversed(closers)), in_string=True)
                break
            if is_value:
                ends[-1] = token.end()
        elif sign in _CLOSERS:
            closers.append(_CLOSERS[sign])
            ends.append(token.end())
        elif sign == ",":
            ends[-1] = token.start()
        elif sign != ":":
            del closers[-1], ends[-1]
            if not closers:
                yield Completion(text[: token.end()], "")
                return
            ends[-1] = token.end()
        previous = sign
    while closers:
        yield Completion(text[: ends.pop()], "".join(reversed(closers)))
        del closers[-1]
