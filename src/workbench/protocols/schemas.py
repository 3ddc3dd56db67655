"""JSON Schemas in the subset that strict structured output accepts."""

from __future__ import annotations

import json

from workbench.core.jsondata import Json, JsonObject

_NOT_STRICT = frozenset(
    {"allOf", "not", "if", "patternProperties", "propertyNames", "prefixItems", "dependentRequired"}
)
_LEFT_OUT = frozenset({"default", "discriminator", "uniqueItems", "examples", "$schema"})


class _NotStrictError(Exception):
    pass


def strict_schema(schema: JsonObject) -> JsonObject | None:
    """Return the schema with every object closed and every property required.

    None means that this would forbid right answers, as for a dictionary with any keys.
    """
    try:
        return _strict(schema) if schema.get("type") == "object" else None
    except _NotStrictError:
        return None


def _strict(schema: Json) -> JsonObject:
    if not isinstance(schema, dict) or _NOT_STRICT & schema.keys():
        raise _NotStrictError
    if "$ref" in schema:
        return {"$ref": schema["$ref"]}  # a reference may have no siblings
    if not schema.keys() & {"type", "anyOf", "oneOf", "enum", "const"}:
        raise _NotStrictError
    strict = {key: value for key, value in schema.items() if key not in _LEFT_OUT}
    if schema.get("default") is not None:  # the model must now write it, so it has to know it
        default = json.dumps(schema["default"], ensure_ascii=False)
        strict["description"] = f"{schema.get('description', '')} (default: {default})".lstrip()
    for key in ("properties", "$defs", "definitions"):
        if key in schema:
            strict[key] = {name: _strict(inner) for name, inner in schema[key].items()}
    if options := strict.pop("oneOf", None) or strict.get("anyOf"):
        strict["anyOf"] = [_strict(option) for option in options]
    kinds = schema.get("type", ())
    if "array" in kinds:
        strict["items"] = _strict(schema.get("items"))
    if "object" in kinds:
        if "properties" not in schema or schema.get("additionalProperties", False) is not False:
            raise _NotStrictError
        strict.update(required=list(schema["properties"]), additionalProperties=False)
    return strict
