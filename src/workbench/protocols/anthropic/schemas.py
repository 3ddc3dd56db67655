"""JSON Schemas in the subset to which Anthropic can hold an answer."""

from __future__ import annotations

import json

from workbench.core.jsondata import Json, JsonObject

_KEPT = frozenset({"type", "title", "description", "required", "enum", "const", "$ref"})
_SHAPES = frozenset({"type", "anyOf", "oneOf", "allOf", "enum", "const", "$ref"})
_BEYOND = frozenset({"not", "if", "patternProperties", "prefixItems"})
_LEFT_OUT = frozenset({"$schema", "discriminator", "additionalProperties"})
_FORMATS = frozenset(
    {"date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid"}
)


class _NotExpressibleError(Exception):
    pass


def output_schema(schema: JsonObject | None) -> JsonObject | None:
    """Return the schema with every object closed, and limits such as `minimum` put into words.

    None means that this would forbid right answers, as for a dictionary with any keys.
    """
    try:
        return _narrowed(schema)
    except _NotExpressibleError:
        return None


def _narrowed(schema: Json) -> JsonObject:
    if type(schema) is not dict or _BEYOND & schema.keys() or not _SHAPES & schema.keys():
        raise _NotExpressibleError
    kept: JsonObject = {}
    limits: JsonObject = {}
    for key, value in schema.items():
        if key in ("properties", "$defs", "definitions") and type(value) is dict:
            kept[key] = {name: _narrowed(inner) for name, inner in value.items()}
        elif key in ("anyOf", "oneOf", "allOf") and type(value) is list:
            kept["allOf" if key == "allOf" else "anyOf"] = list(map(_narrowed, value))
        elif key == "items":
            kept[key] = _narrowed(value)
        elif key in _KEPT or _is_supported(key, value):
            kept[key] = value
        elif key not in _LEFT_OUT:
            limits[key] = value
    kinds = schema["type"] if type(schema.get("type")) is list else [schema.get("type")]
    if "object" in kinds:
        if "properties" not in schema or schema.get("additionalProperties", False) is not False:
            raise _NotExpressibleError
        kept["additionalProperties"] = False
    if limits:
        said = json.dumps(limits, ensure_ascii=False)
        kept["description"] = f"{schema.get('description', '')} {said}".lstrip()
    return kept


def _is_supported(key: str, value: Json) -> bool:
    return (key == "format" and str(value) in _FORMATS) or (key == "minItems" and value in (0, 1))
