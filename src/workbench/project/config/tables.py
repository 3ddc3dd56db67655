"""Tables of a TOML file, checked with errors that name the key and the fix."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError

from workbench.core.errors import ConfigError, suggest
from workbench.storage.files import read_text
from workbench.storage.typos import likely_fix

M = TypeVar("M", bound=BaseModel)

MAX_NESTING = 100

# tomllib needs memory by the square of a dotted key's parts.
_ENDLESS_KEY = re.compile(
    rf"""(?m)(?:^|[{{,])[ \t\[]*+(?:(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
    rf"[ \t]*+\.[ \t]*+){{{MAX_NESTING}}}"
)
_LONGEST_NUMBER_BITS = 10_000  # Python refuses to print much more
_EXPECTED = {
    "string_type": "must be text in quotes",
    "int_type": "must be a whole number",
    "int_parsing": "must be a whole number",
    "int_from_float": "must be a whole number",
    "float_type": "must be a number",
    "float_parsing": "must be a number",
    "finite_number": "must be a number",
    "string_too_short": "is empty. Give it at least 1 character, or remove it",
    "bool_type": "must be true or false",
    "bool_parsing": "must be true or false",
    "list_type": "must be a list in square brackets",
    "tuple_type": "must be a list in square brackets",
    "dict_type": "must be a table",
    "model_type": "must be a table",
    "missing": "is missing",
}


class Table(BaseModel):
    """A table that refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        if _ENDLESS_KEY.search(text):
            raise RecursionError
        data = tomllib.loads(text)
        _check_sizes(data, MAX_NESTING)
    except tomllib.TOMLDecodeError as error:
        problem = f"{path} is not valid TOML: {error}. {_fix_for(error, text)}"
        raise ConfigError(problem.strip()) from None
    except RecursionError:
        raise ConfigError(f"{path} nests too deeply: the limit is {MAX_NESTING} levels.") from None
    except ValueError:
        raise ConfigError(f"{path} holds a number too long to read. Put it in quotes.") from None
    return data


def _check_sizes(value: object, levels: int) -> None:
    if isinstance(value, int) and value.bit_length() > _LONGEST_NUMBER_BITS:
        raise ValueError
    if isinstance(value, dict | list):
        if not levels:
            raise RecursionError
        for item in value.values() if isinstance(value, dict) else value:
            _check_sizes(item, levels - 1)


def _fix_for(error: tomllib.TOMLDecodeError, text: str) -> str:
    """Before Python 3.14, only the error's message tells its line."""
    found = re.search(r"at line (\d+)", str(error))
    lines = text.split("\n", int(found[1]))[: int(found[1])] if found else text.rsplit("\n", 1)
    return likely_fix("TOML", lines[-1], 0) or ""


def parse_table(kind: type[M], data: object, file: Path | str, *at: str) -> M:
    """Check `data`, which stands under the keys `at` in `file`. No value appears in the error."""
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        fault = error.errors()[0]
        path, owner = _follow(kind, data, fault["loc"])
        if fault["type"] == "missing" and path[-1:] != [fault["loc"][-1]]:
            path.append(fault["loc"][-1])
        key = _dotted([*at, *path])
        if fault["type"] == "extra_forbidden":
            problem = f"unknown key {key}. {_offer(str(path[-1]), owner)}"
        elif fault["type"] == "value_error":
            problem = f"{key}: {fault['ctx']['error']}" if key else str(fault["ctx"]["error"])
        else:
            said = fault["msg"].replace("Input should", "must")
            problem = f"{key} {_EXPECTED.get(fault['type'], said[:1].lower() + said[1:])}."
        raise ConfigError(f"{file}: {problem}") from None


def _offer(key: str, owner: type[BaseModel]) -> str:
    """Offer the same key in a table one level down, or else the nearest name."""
    for name, field in owner.model_fields.items():
        inner = _table_in(field.annotation)
        if inner and not inner[1] and key in inner[0].model_fields:
            return f"Did you mean '{name}.{key}'?"
    return suggest(key, [field.alias or name for name, field in owner.model_fields.items()])


def _follow(
    owner: type[BaseModel], data: Any, location: Sequence[str | int]
) -> tuple[list[str | int], type[BaseModel]]:
    """Return the keys in pydantic's location, which also names union members, and their table."""
    path: list[str | int] = []
    for part in location:
        if isinstance(data, Mapping) and (part in data or part in owner.model_fields):
            data = data.get(part)
        elif isinstance(data, list) and isinstance(part, int):
            data = data[part]
        else:
            continue
        path.append(part)
    table, skip = owner, 0
    for part in path[:-1]:
        if skip:
            skip -= 1
        elif field := table.model_fields.get(str(part)):
            table, skip = _table_in(field.annotation) or (table, 0)
    return path, table


def _table_in(annotation: Any) -> tuple[type[BaseModel], int] | None:
    """Return the table in a field's type, and how many names or indexes lead to it."""
    if get_origin(annotation) is None and isinstance(annotation, type):
        return (annotation, 0) if issubclass(annotation, BaseModel) else None
    for part in get_args(annotation):
        if found := _table_in(part):
            return found[0], found[1] + (get_origin(annotation) in (dict, list, tuple))
    return None


def _dotted(path: Sequence[str | int]) -> str:
    parts = (f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in path)
    return "".join(parts).removeprefix(".")
