"""Choosing documents by their metadata.

A document gets in only by an exact value, and `not` keeps it out in any spelling of that value.
"""

from __future__ import annotations

import posixpath
import re
import unicodedata
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from datetime import date
from decimal import Decimal
from enum import Enum
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import PurePath, PureWindowsPath
from typing import Any, NamedTuple, TypeAlias
from uuid import UUID

from workbench.core.errors import ConfigError, suggest
from workbench.core.jsondata import Json, JsonObject, to_json
from workbench.core.text import caseless
from workbench.rag.stages import Query

Filter: TypeAlias = Mapping[str, Any]
FilterProvider: TypeAlias = Callable[[Query], Filter | Awaitable[Filter]]

_COMPARISONS = ("not", "at_least", "at_most")
_VALUES = (str, int, float, date, Decimal, Enum, PurePath, UUID, type(None))
_TRUTHS = {"yes": "true", "on": "true", "1": "true", "no": "false", "off": "false", "0": "false"}
_NUMBER = re.compile(r"[+-]?\d{1,30}(?:\.\d{1,30})?")
_TYPED_NUMBER = re.compile(r"[+-]?(?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:[eE][+-]?\d{1,2})?")


class Admission(NamedTuple):
    """With a `doubt`, a document is kept out because the filter cannot tell, and is named."""

    admitted: bool
    doubt: str | None = None


def checked_filter(filter: Filter) -> JsonObject:
    """Return `filter` as JSON data, which is how documents' metadata is kept."""
    if not isinstance(filter, Mapping):
        raise ConfigError(
            f"A filter is a dict of conditions, not {type(filter).__name__}. "
            "An empty dict admits every document."
        )
    return {str(key): _checked_condition(str(key), wanted) for key, wanted in filter.items()}


def _checked_condition(key: str, wanted: object) -> Json:
    if not isinstance(wanted, Mapping):
        return _checked_value(key, wanted)
    if not wanted:
        raise ConfigError(f"The filter on {key!r} has no condition. Give a value or a comparison.")
    for word in wanted:
        if word not in _COMPARISONS:
            hint = suggest(str(word), _COMPARISONS)
            raise ConfigError(f"The filter on {key!r} has no comparison {word!r}. {hint}")
    return {word: _checked_value(key, other) for word, other in wanted.items()}


def _checked_value(key: str, value: object) -> Json:
    if isinstance(value, Collection) and not isinstance(value, str | bytes | Mapping | Enum):
        items = value if isinstance(value, list | tuple) else sorted(value, key=str)
        return [_checked_value(key, item) for item in items]
    if not isinstance(value, _VALUES):
        raise ConfigError(
            f"The filter on {key!r} cannot compare with a {type(value).__name__}. "
            "Give a text, a number, a date, or a list of those."
        )
    if isinstance(value, Decimal) and value.is_finite():  # as text, 19.90 is less than 9.5
        value = int(value) if value == int(value) else float(value)
    data = to_json(value)
    if _is_source(key) and not (isinstance(data, str) and data.strip()):
        raise ConfigError(f"The filter on {key!r} needs a file, a folder or a glob, not {data!r}.")
    if _is_source(key) and PureWindowsPath(data).root:
        raise ConfigError(
            f"The filter on {key!r} has the absolute path {data!r}. Write it as sources are "
            "named, as in docs/internal."
        )
    return data


def reads_metadata(filter: JsonObject) -> bool:
    return not all(map(_is_source, filter))


def admission(
    filter: JsonObject, name: str, metadata: JsonObject, problem: str | None = None
) -> Admission:
    """Judge the document called `name`, which is its `source`. With a `problem`, that is all
    that is known of it."""
    doubt = None
    for key, wanted in filter.items():
        if problem and not _is_source(key):
            doubt = problem
            continue
        for word, other in wanted.items() if isinstance(wanted, dict) else [("is", wanted)]:
            if _is_source(key):
                verdict = _judge_source(word, other, name)
            else:
                verdict = _judge_field(word, other, key, metadata)
            if not verdict.admitted and not verdict.doubt:
                return verdict
            doubt = doubt or verdict.doubt
    return Admission(doubt is None, doubt)


def _is_source(key: str) -> bool:
    return _folded(key) == "source"


def _judge_source(word: str, other: Json, name: str) -> Admission:
    if word not in ("is", "not"):
        return Admission(_is_in_range(word, name, other))
    patterns = [_path_pattern(pattern) for pattern in _leaves(other)]
    if word == "is":
        return Admission(any(_is_below(name, p) or fnmatchcase(name, p) for p in patterns))
    parts = _folded(name).split("/")
    for start in range(len(parts)):
        paths = ["/".join(parts[start:end]) for end in range(start + 1, len(parts) + 1)]
        for pattern in patterns:
            folded = _folded(pattern)
            forms = (folded, folded.replace("**/", ""))
            if any(_is_below(p, form) or fnmatchcase(p, form) for p in paths for form in forms):
                doubt = f"The filter's {pattern!r} fits only a part of its path."
                return Admission(False, doubt if start else None)
    return Admission(True)


def _path_pattern(pattern: str) -> str:
    return posixpath.normpath(unicodedata.normalize("NFC", pattern).replace("\\", "/"))


def _is_below(name: str, folder: str) -> bool:
    return folder == "." or f"{name}/".startswith(f"{folder}/")


def _judge_field(word: str, other: Json, key: str, metadata: JsonObject) -> Admission:
    # Front matter comes after the file's own `type`, and replaces it in any case of the key.
    value = {_folded(own): value for own, value in metadata.items()}.get(_folded(key))
    if word == "is":
        values = value if isinstance(value, list) else [value]
        return Admission(any(_same(mine, one) for mine in values for one in _leaves(other)))
    if word != "not":
        return Admission(_is_in_range(word, value, other))
    refused = {_spelling(one) for one in _leaves(other)}
    if refused & _spellings(value):
        return Admission(False)
    for own, inner in _fields(metadata):
        if _resembles(own, key) and refused & _spellings(inner) - {None}:
            return Admission(False, f"Its front matter has {own!r}, which may mean {key!r}.")
    return Admission(True)


def _as_type_of(value: Json, other: Json) -> Json:
    """Front matter keeps `no`, `07` and `19.90` as typed, so the filter says what they mean."""
    if isinstance(value, str) and isinstance(other, bool) and value.isalpha():
        return {"true": True, "false": False}.get(_TRUTHS.get(value.lower(), ""), value)
    if isinstance(value, str) and type(other) in (int, float) and _TYPED_NUMBER.fullmatch(value):
        number = float(value) if re.search("[.eE]", value) else int(value)
        return value if str(number) == value else number  # that one was in quotes
    return value


def _same(value: Json, other: Json) -> bool:
    value = _as_type_of(value, other)
    return bool(value == other) and isinstance(value, bool) == isinstance(other, bool)


def _is_in_range(word: str, value: Json, limit: Json) -> bool:
    value = _as_type_of(value, limit)
    if isinstance(value, str) and isinstance(limit, str):
        if value.isdecimal() and limit.isdecimal():  # as texts, "10" would be less than "9"
            value, limit = Decimal(value), Decimal(limit)
    elif not {type(value), type(limit)} <= {int, float}:
        return False
    return value != "" and bool(value >= limit if word == "at_least" else value <= limit)


def _leaves(value: Json) -> list[Json]:
    if isinstance(value, dict):
        value = [*value.values(), *(key for key, inner in value.items() if inner)]
    return [leaf for item in value for leaf in _leaves(item)] if type(value) is list else [value]


def _fields(value: Json) -> Iterator[tuple[str, Json]]:
    """Yield the keys at any depth. `{a:b}` in YAML is one key, which is meant as a field."""
    for item in value if isinstance(value, list) else ():
        yield from _fields(item)
    for key, inner in value.items() if isinstance(value, dict) else ():
        name, colon, rest = key.partition(":")
        yield (name, rest) if colon and inner is None else (key, inner)
        yield from _fields(inner)


def _spellings(value: Json) -> set[str | None]:
    """Return each value, and each item of a list that was written as one text."""
    leaves = _leaves(value)
    texts = [leaf for leaf in leaves if isinstance(leaf, str)]
    items = [item for text in texts for item in re.split(r"[,;|\n\[\]]|(?:^|\s)[#-]\s?", text)]
    return set(map(_spelling, [*leaves, *filter(str.strip, items)]))


def _spelling(value: Json) -> str | None:
    if value is None:
        return None
    text = _folded(str(value)).strip("\"'“”‘’")
    if _NUMBER.fullmatch(text):
        text = str(int(text)) if "." not in text else text.rstrip("0").removesuffix(".")
    return _TRUTHS.get(text, text)


def _folded(text: str) -> str:
    plain = caseless(unicodedata.normalize("NFKC", text))
    return re.sub("[\u200b-\u200d\u2060\ufeff]", "", plain).strip()


@lru_cache(maxsize=4096)
def _resembles(own: str, key: str) -> bool:
    from difflib import SequenceMatcher

    first, second = (re.sub(r"[\W_]", "", _folded(k).rpartition(".")[2]) for k in (own, key))
    return SequenceMatcher(None, first, second).ratio() >= 0.8
