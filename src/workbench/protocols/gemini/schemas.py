"""Between JSON Schema and the two forms in which Gemini takes a schema."""

from __future__ import annotations

from collections.abc import Callable

from workbench.core.json_fields import as_count, as_object
from workbench.core.jsondata import Json, JsonObject
from workbench.protocols.gemini.fields import fields

_BY_NAME = ("properties", "$defs", "definitions")
_NESTED = ("items", "prefixItems", "anyOf", "oneOf", "allOf", "additionalProperties")
_COUNTS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")


def response_schema(schema: JsonObject) -> JsonObject:
    """Return `schema` for `responseJsonSchema`, which knows no `const` and no keys by a `$ref`."""
    if "$ref" in schema:
        schema = {key: value for key, value in schema.items() if key.startswith("$")}
    made = {key: value for key, value in schema.items() if key != "$schema"}
    if type(made.get("const")) in (str, int, float):
        made["enum"] = [made.pop("const")]
    return _with_inner(made, response_schema)


def from_openapi(schema: JsonObject) -> JsonObject:
    """Return the JSON Schema for Gemini's own kind, which other providers would refuse."""
    made = fields(schema)
    made.pop("propertyOrdering", None)
    is_nullable = made.pop("nullable", False)
    if type(kind := made.get("type")) is str:
        made["type"] = [kind.lower(), "null"] if is_nullable else kind.lower()
        if kind.lower() == "type_unspecified":
            del made["type"]
    elif is_nullable and type(made.get("anyOf")) is list:
        made["anyOf"] = [*made["anyOf"], {"type": "null"}]
    if "defs" in made:
        made["$defs"] = made.pop("defs")
    if type(made.get("ref")) is str:
        made["$ref"] = made.pop("ref").replace("#/defs/", "#/$defs/")
    # Google writes a 64-bit number as a string.
    made |= {key: count for key in _COUNTS if (count := as_count(made.get(key))) is not None}
    return _with_inner(made, from_openapi)


def _with_inner(schema: JsonObject, change: Callable[[JsonObject], JsonObject]) -> JsonObject:
    def changed(value: Json) -> Json:
        if type(value) is list:
            return [changed(item) for item in value]
        return change(value) if type(value) is dict else value

    for key, value in schema.items():
        if key in _BY_NAME:
            schema[key] = {name: changed(inner) for name, inner in as_object(value).items()}
        elif key in _NESTED:
            schema[key] = changed(value)
    return schema
