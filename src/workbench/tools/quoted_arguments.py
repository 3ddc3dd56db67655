"""Arguments that a model quoted once too often, such as a list sent as `"[1, 2]"`."""

from __future__ import annotations

from contextlib import suppress

from workbench.core.jsondata import Json, JsonObject
from workbench.core.parsing.json_search import decode

_MOST_REFERENCES = 20
_TYPE_NAMES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array"}


def unquoted(arguments: JsonObject, schema: JsonObject) -> JsonObject:
    """Read each string as JSON where the schema allows no string, and does allow that value."""

    def options(part: Json, depth: int = 0) -> list[JsonObject]:
        if not isinstance(part, dict) or depth > _MOST_REFERENCES:
            return [{}]
        if isinstance(reference := part.get("$ref"), str):
            return options(_referred(schema, reference), depth + 1)
        members = part.get("anyOf") or part.get("oneOf")
        if "type" in part or not isinstance(members, list):
            return [part]
        return [option for member in members for option in options(member, depth + 1)]

    def read(value: Json, part: Json) -> Json:
        if not isinstance(value, str | list | dict):
            return value
        allowed = options(part)
        if isinstance(value, str) and not any(_allows(option, value) for option in allowed):
            with suppress(ValueError):
                inner = decode(value)
                value = inner if any(_allows(option, inner) for option in allowed) else value
        fitting = [option for option in allowed if _allows(option, value)]
        if type(value) is list and fitting:
            return [
                read(item, {"anyOf": [_item_schema(option, index) for option in fitting]})
                for index, item in enumerate(value)
            ]
        if type(value) is dict and fitting:
            return {key: read(item, _value_schema(fitting, key)) for key, item in value.items()}
        return value

    with suppress(RecursionError):
        return dict(read(arguments, schema))
    return arguments


def _referred(schema: Json, reference: str) -> Json:
    start, *keys = reference.split("/")
    for key in keys:
        schema = schema.get(key) if isinstance(schema, dict) else None
    return schema if start == "#" else None


def _allows(schema: JsonObject, value: Json) -> bool:
    """Go by the type alone."""
    kinds = schema.get("type")
    if kinds is None and isinstance(schema.get("enum"), list):
        kinds = [_type_of(option) for option in schema["enum"]]
    if not isinstance(kinds, str | list):
        return True
    kinds = [kinds] if isinstance(kinds, str) else kinds
    return _type_of(value) in ["number" if kind == "integer" else kind for kind in kinds]


def _type_of(value: Json) -> str:
    for kind, name in _TYPE_NAMES.items():
        if isinstance(value, kind):
            return name
    return "null" if value is None else "object"


def _item_schema(schema: JsonObject, index: int) -> Json:
    first = schema.get("prefixItems")
    return first[index] if isinstance(first, list) and index < len(first) else schema.get("items")


def _value_schema(options: list[JsonObject], key: str) -> JsonObject:
    properties = [option.get("properties") for option in options]
    named = [fields[key] for fields in properties if isinstance(fields, dict) and key in fields]
    return {"anyOf": named or [option.get("additionalProperties") for option in options]}
