"""Comparing a value that a stub or an expectation names with one of an invocation."""

from __future__ import annotations

import json
import unicodedata

from workbench.core.jsondata import Json, JsonObject, to_json
from workbench.core.text import caseless, one_line


def has_values(actual: Json, wanted: JsonObject) -> bool:
    """Say whether `actual` has the keys of `wanted`, with equal values. It may have others."""
    return not wanted or (
        isinstance(actual, dict)
        and all(key in actual and same(actual[key], to_json(wanted[key])) for key in wanted)
    )


def same(one: Json, other: Json) -> bool:
    """Compare as JSON does, in which 1 is 1.0, and true is not 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same, one, other))
    if isinstance(one, str) and isinstance(other, str):  # an accent has two spellings
        return unicodedata.normalize("NFC", one) == unicodedata.normalize("NFC", other)
    return isinstance(one, bool) == isinstance(other, bool) and bool(one == other)


def holds_words(text: str, words: str) -> bool:
    """Letter case, line breaks and the spelling of accents make no difference."""
    return _plain(words) in _plain(text)


def _plain(text: str) -> str:
    return " ".join(caseless(text).split())


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def quoted(value: Json, width: int = 120) -> str:
    text = one_line(as_text(value), width)
    return f'"{text}"' if isinstance(value, str) else text
