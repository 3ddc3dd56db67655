"""Reading a document's front matter: YAML, TOML or JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from workbench.core.jsondata import Json, JsonObject, to_json

_LONGEST = 200_000
_LEAD = r"(?:[\s\ufeff\u200b-\u200d\u2060]|<!--(?:(?!-->).)*+-->)*+"
_FENCE = r"(?:[-–—]{3,}+|[–—]++-?|\+{3,}+|;;;)"
_BLANKS = r"[^\S\n]*+"
_OPENING = re.compile(
    rf"{_LEAD}(?P<fence>{_FENCE}){_BLANKS}(?P<language>yaml|yml|toml|json)?{_BLANKS}(?:#[^\n]*)?\n",
    re.DOTALL,
)
_BARE_JSON = re.compile(rf'{_LEAD}(?=\{{\s*")', re.DOTALL)
_FIELD = r"[\w-]++ ?[:=][^\n]*+\n"
# A field on the fence's line; no opening fence; or a line or two of text above that fence.
_MISPLACED = re.compile(
    rf"{_LEAD}(?:(?:{_FENCE}{_BLANKS}{_FIELD}|(?:{_FIELD}(?:[ \t-]+[^\s-][^\n]*\n)*+)++{_FENCE})"
    rf"|(?:[^\n`~]++\n++){{1,2}}{_FENCE}{_BLANKS}\n(?:{_FIELD})++{_FENCE})",
    re.DOTALL,
)
_ANY_FIELD = re.compile(r"[:=：]")


@dataclass(frozen=True)
class FrontMatter:
    """The fields, and where the text after them starts. With a `problem`, they are not known."""

    fields: JsonObject = field(default_factory=dict)
    end: int = 0
    problem: str | None = None


def read_front_matter(text: str, *, bare_json: bool) -> FrontMatter:
    """What looks like front matter and cannot be read is never taken for the lack of any."""
    text = text[:_LONGEST]
    try:
        if opening := _OPENING.match(text):
            return _fenced(text, opening)
        if bare_json and (lead := _BARE_JSON.match(text)):
            fields, end = _json_decoder().raw_decode(text, lead.end())
            return FrontMatter(_checked(fields), end)
        if _MISPLACED.match(text):
            raise _UnreadableError("it does not start the file with a line of ---")
    except _UnreadableError as error:
        return _unread(str(error))
    except (ValueError, RecursionError):
        return _unread("it is not valid")
    return FrontMatter()


class _UnreadableError(Exception):
    """Its message completes "Its front matter cannot be read:", and quotes no value."""


def _unread(reason: str) -> FrontMatter:
    return FrontMatter(problem=f"Its front matter cannot be read: {reason}.")


def _fenced(text: str, opening: re.Match[str]) -> FrontMatter:
    start, fence = opening.end(), opening["fence"]
    indent = re.sub(r"[^ \t]", "", text[: opening.start("fence")].rpartition("\n")[2])
    closing = re.compile(rf"^(?:{indent})?(?:{_FENCE}|\.\.\.){_BLANKS}(?:\n|\Z)", re.MULTILINE)
    closed = closing.search(text, start)
    block = text[start : closed.start() if closed else None]
    if closed is None and _ANY_FIELD.search(block):
        raise _UnreadableError(f"no line of {fence} closes it")
    fields: JsonObject = {}
    if closed and _ANY_FIELD.search(block):  # else the fences are rules, with text between them
        language = opening["language"] or {"+": "toml", ";": "json"}.get(fence[0], "yaml")
        fields = _checked(_parse(language, block, text.count("\n", 0, start)))
    if closed and _has_second_block(text, closed.end()):
        raise _UnreadableError("a second block follows the first")
    return FrontMatter(fields, closed.end()) if closed and fields else FrontMatter()


def _has_second_block(text: str, start: int) -> bool:
    second = _OPENING.match(text, start)
    return bool(second and re.match(_FIELD, text[second.end() :]))


def _parse(language: str, block: str, lines_above: int) -> Json:
    if language == "json":
        return _json_decoder().decode(block if block.lstrip()[0] == "{" else f"{{{block}}}")
    if language == "toml":
        import tomllib

        try:
            return tomllib.loads(block)
        except tomllib.TOMLDecodeError:
            raise _UnreadableError("it is not valid TOML") from None
    from workbench.storage.yamltext import YAML_FAULTS, compose_yaml, repeated_key, yaml_data

    try:
        root = compose_yaml(block)
        if twice := repeated_key(root):
            raise _UnreadableError(f"it has the key {twice.value!r} twice")
        return yaml_data(root, exact_numbers=True) if root else {}
    except YAML_FAULTS as error:
        mark = getattr(error, "problem_mark", None)
        place = f"line {lines_above + mark.line + 1}" if mark else "it"
        raise _UnreadableError(f"{place} is not valid YAML") from None


def _json_decoder() -> json.JSONDecoder:
    return json.JSONDecoder(object_pairs_hook=_distinct)


def _distinct(pairs: Sequence[tuple[object, Json]]) -> JsonObject:
    seen = set()
    for key, _ in pairs:
        if (folded := str(key).strip().casefold()) in seen:
            raise _UnreadableError(f"it has the key {str(key)!r} twice")
        seen.add(folded)
    return {str(key): value for key, value in pairs}


def _checked(fields: Json) -> JsonObject:
    if not isinstance(fields, dict):
        raise _UnreadableError("it is not a set of keys and values")
    return {key: to_json(value) for key, value in _distinct(list(fields.items())).items()}
