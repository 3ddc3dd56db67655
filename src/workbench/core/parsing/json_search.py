"""Finding JSON in a model's text."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from workbench.core.jsondata import Json, JsonObject, refuse_constant

# JSON holds no raw line break inside a string, so backticks in one never start a line.
_FENCE_LINE = re.compile(r"^[ \t]*```[\w+-]*[ \t]*\r?$", re.MULTILINE)
_OPENING = re.compile(r'\{\s*(?:["}]|\'?\w+\'?\s*:)|\[\s*["{\[]|\[[^\[\]{}"]*+\]')
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]', re.DOTALL)
_AROUND = 200
_ITEM = re.compile(r"\s*(?:[-*+•–]|\(?\d{1,4}[.)])\s")
_CITATION = re.compile(r"\[\s*(?:\d{1,2}(?:\s*,\s*\d{1,2})*\s*)?\]")
_CITING = re.compile(r"(?i)\b(?:sources?|see|refs?|references?|citations?|cf|according to)\W*$")
_ANNOUNCED = re.compile(r"(?i)(?:^|[:：]|\b(?:is|are|be)\b)[\s`*]*$")
_SUBSCRIPTED = re.compile(r"[A-Za-z0-9_\])]$")
_CODE = re.compile(r"(?:=\s*|\w\()$")


class AmbiguityError(ValueError):
    """A text can be read in more than one way."""


class Number(float):
    """A JSON number with a fraction. It keeps its digits, so that a Decimal loses none."""

    __slots__ = ("digits",)

    def __init__(self, digits: str) -> None:
        self.digits = digits


def _object(pairs: list[tuple[str, Json]]) -> JsonObject:
    made: JsonObject = {}
    for key, value in pairs:
        if made.setdefault(key, value) != value:
            raise AmbiguityError(f"it gives {key!r} two values")
    return made


_DECODER = json.JSONDecoder(
    parse_float=Number, parse_constant=refuse_constant, object_pairs_hook=_object, strict=False
)


def decode(text: str) -> Json:
    """Return the JSON value that is the whole of `text`, or raise ValueError."""
    try:
        return _DECODER.decode(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def decoded(text: str) -> list[Json]:
    """Return that value in a list, which is empty if `text` is not JSON."""
    try:
        return [decode(text)]
    except AmbiguityError:
        raise
    except ValueError:
        return []


def fenced_blocks(text: str) -> list[str]:
    """Return what stands between code fences. The last one need not be closed."""
    return [block.strip() for block in _FENCE_LINE.split(text)[1::2] if block.strip()]


def outside_blocks(text: str) -> str:
    return "\n".join(_FENCE_LINE.split(text)[::2])


@dataclass(frozen=True)
class Bracketed:
    """A part of a text that opens like JSON, with the rest of its line, as far as that matters."""

    text: str
    before: str
    after: str

    @property
    def is_flat(self) -> bool:
        """It is an array that holds no string, object or array."""
        return self.text[0] == "[" and not any(sign in self.text[1:] for sign in '"[{')

    @property
    def in_item(self) -> bool:
        return _ITEM.match(self.before) is not None

    @property
    def stands_alone(self) -> bool:
        return self.before.rstrip(" \t`*")[-1:] in ("", ":") and not self.after.strip(" \t\r`*.")

    @property
    def may_be_prose(self) -> bool:
        """It may be a citation, a check box or a piece of code, and not an answer."""
        if _CODE.search(self.before):
            return True
        if self.text[0] == "{":
            return False
        is_announced = _ANNOUNCED.search(self.before) is not None
        if _CITATION.fullmatch(self.text):
            is_alone = self.stands_alone and not self.before.strip()
            return not is_alone and not ("," in self.text and is_announced)
        return not is_announced


def bracketed(text: str) -> Iterator[Bracketed]:
    """Yield the outermost parts of `text` that open like JSON, whole or cut off.

    A part inside a broken one is never yielded: it could pass for the whole answer. Nor is a
    subscript, the text of a link, or what the text itself calls a source.
    """
    position = 0
    while opening := _OPENING.search(text, position):
        start, depth, position = opening.start(), 0, len(text)
        for token in _TOKEN.finditer(text, start):
            depth += (token[0] in "[{") - (token[0] in "]}")
            if depth == 0:
                position = token.end()
                break
        before = text[max(0, start - _AROUND) : start].rpartition("\n")[2]
        part = Bracketed(
            text[start:position], before, text[position : position + _AROUND].partition("\n")[0]
        )
        is_cited = _CITATION.fullmatch(part.text) and _CITING.search(before)
        is_attached = _SUBSCRIPTED.search(before) or part.after.startswith("(")
        if not is_cited and not (part.text[0] == "[" and is_attached):
            yield part
