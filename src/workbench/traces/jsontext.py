"""JSON text for traces: written without secrets, and read within limits."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import NoReturn

import msgspec

from workbench.core.jsondata import Json, is_deeper, to_json
from workbench.core.secrets import redact
from workbench.storage.typos import RepeatedKeyError, distinct_keys, likely_fix
from workbench.traces.format import MAX_NESTING, MAX_VALUES

_WRITTEN_NESTING = MAX_NESTING - 4  # what is written here goes into a larger document
_TOO_DEEP = f"is nested more than {MAX_NESTING} levels deep"
_STRING = r'"(?:[^"\\]++|\\.)*+"?'
_LONG_STRING = re.compile(rf'(?:[^"]++|"(?:[^"\\]|\\.){{0,100}}+")*+({_STRING})?', re.DOTALL)
_UP_TO_CONSTANT = re.compile(rf'(?:[^"NI]++|{_STRING})*+', re.DOTALL)


def _plain(value: object) -> Json:
    return dict(value) if isinstance(value, Mapping) else to_json(value)


_ascii = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=_plain).encode
READABLE = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_plain).encode
SORTED = json.JSONEncoder(sort_keys=True, allow_nan=False, default=_plain).encode


def _compact(value: Json) -> str:
    """msgspec is quicker, but has its own way with NaN, bytes and accents, so it is read back."""
    try:
        data = msgspec.json.encode(value)
        if data.isascii() and msgspec.json.decode(data) == value:
            return data.decode()
    except (msgspec.MsgspecError, TypeError, ValueError, OverflowError, RecursionError):
        pass
    return _ascii(value)


def write_json(value: Json, encode: Callable[[Json], str] = _compact) -> str:
    """Return one line of JSON that holds no secret and that `read_json` accepts."""
    try:
        text = encode(value)
        shallow = text.count("{") + text.count("[") <= _WRITTEN_NESTING
        # A secret is known as it is and as ASCII JSON, but not with only some characters escaped.
        probe = text if text.isascii() or "\\" not in text else _ascii(value)
        if redact(probe) == probe and (shallow or not is_deeper(value, _WRITTEN_NESTING)):
            return text
    except (TypeError, ValueError, RecursionError):
        pass
    # Redacting the text itself could break it: a key of digits may also occur in a number.
    return encode(map_strings(value, redact))


def map_strings(value: Json, change: Callable[[str], str], depth: int = _WRITTEN_NESTING) -> Json:
    """Return `value` as valid JSON data, with `change` applied to each string and key."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, int | float):
        return value
    if depth == 0:
        return "[nested too deeply]"
    if isinstance(value, Mapping):
        return {change(str(k)): map_strings(item, change, depth - 1) for k, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_strings(item, change, depth - 1) for item in value]
    return map_strings(to_json(value), change, depth)


def read_json(text: str, *, is_typed: bool = False) -> Json:
    """Parse `text`. A ValueError says what is wrong, worded to follow the name of the file.

    What a person typed may not give a key twice, since only the last would count.
    """
    if len(text) > 2 * MAX_VALUES and _too_many_values(text):
        raise ValueError(f"holds more than the limit of {MAX_VALUES:,} values")
    try:
        value = json.loads(
            text,
            parse_constant=lambda word: _refuse_constant(word, text),
            object_pairs_hook=distinct_keys if is_typed else None,
        )
    except RepeatedKeyError as error:
        raise ValueError(f"has the key {error} twice. Remove one") from None
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        fix = likely_fix("JSON", text, error.pos) or _fix_for(error)
        problem = f"is not valid JSON ({where}: {error.msg}). {fix}"
        raise ValueError(problem.rstrip(". ")) from None
    except ValueError as error:
        raise ValueError(f"is not valid JSON ({str(error).split(';')[0]})") from None
    if is_deeper(value, MAX_NESTING):
        raise ValueError(_TOO_DEEP)
    return value


def json_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line that is not blank, with its number."""
    number, counted = 1, 0
    for line in re.finditer(r"[^\s\ufeff].*", text):  # joined files keep their byte order marks
        number += text.count("\n", counted, line.start())
        counted = line.end()
        yield number, line[0].rstrip()


def _too_many_values(text: str) -> bool:
    """Count the marks that precede a value, but for those in long texts, such as a table's."""
    marks = sum(map(text.count, ",[{"))
    for found in _LONG_STRING.finditer(text) if marks > MAX_VALUES else ():
        marks -= sum(text.count(mark, *found.span(1)) for mark in ",[{")
    return marks > MAX_VALUES


def _refuse_constant(word: str, text: str) -> NoReturn:
    before = _UP_TO_CONSTANT.match(text)
    raise json.JSONDecodeError(f"{word} is not a number", text, before.end() if before else 0)


def _fix_for(error: json.JSONDecodeError) -> str:
    before = error.doc[max(error.pos - 200, 0) : error.pos].rstrip()
    after = error.doc[error.pos : error.pos + 200].lstrip()
    if error.msg.endswith("is not a number"):
        return "Write null in its place."
    if not after or error.msg.startswith("Unterminated"):
        return "It seems to be cut short."
    if "trailing comma" in error.msg or (before.endswith(",") and after[0] in "]}"):
        return "Remove the comma before the bracket."
    return ""
