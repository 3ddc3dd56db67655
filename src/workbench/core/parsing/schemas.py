"""The schema that a model is asked to follow, and the same request in words."""

from __future__ import annotations

import json
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from workbench.core.annotations import LocalTypes, json_schema
from workbench.core.jsondata import JsonObject
from workbench.core.parsing.kinds import record_fields, unwrapped

_TYPES_IN_WORDS = {
    "boolean": "true or false",
    "integer": "a whole number",
    "number": "a number",
    "string": "a string",
}


def answer_schema(
    adapter: TypeAdapter[Any], local: LocalTypes, *, plain: bool = True
) -> JsonObject:
    """Unless it is `plain`, decimals and times keep their own formats, as in a tool's schema."""

    def described(schema: JsonObject, kind: object) -> JsonObject:
        for name, hint in (record_fields(kind, local) or {}).items():
            texts = [mark for mark in unwrapped(hint)[1] if isinstance(mark, str)]
            if texts and (field := schema.get("properties", {}).get(name)) is not None:
                field["description"] = " ".join(filter(None, [texts[-1], _format_of(field)]))
        return schema

    class ForModels(GenerateJsonSchema):
        def dataclass_schema(self, schema: Any) -> JsonObject:
            return described(super().dataclass_schema(schema), schema["cls"])

        def model_schema(self, schema: Any) -> JsonObject:
            return described(super().model_schema(schema), schema["cls"])

        def typed_dict_schema(self, schema: Any) -> JsonObject:
            return described(super().typed_dict_schema(schema), schema.get("cls"))

        def enum_schema(self, schema: Any) -> JsonObject:
            """Offer names where the values, such as 1, 2 and 3, would tell a model nothing."""
            made = super().enum_schema(schema)
            if made.get("type") != "string":
                made.update(type="string", enum=[member.name for member in schema["members"]])
            return made

    class Plain(ForModels):
        def decimal_schema(self, schema: Any) -> JsonObject:
            return {"type": "number"}

        # The formats `time` and `date-time` demand an offset, which a model would have to invent.
        def time_schema(self, schema: Any) -> JsonObject:
            return {"type": "string", "description": "a time as HH:MM:SS"}

        def datetime_schema(self, schema: Any) -> JsonObject:
            return {"type": "string", "description": "a date and time as YYYY-MM-DDTHH:MM:SS"}

    return json_schema(adapter, Plain if plain else ForModels)


def _format_of(field: JsonObject) -> str:
    return f"({field['description']})" if "description" in field else ""


def wrapped(schema: JsonObject, key: str) -> JsonObject:
    """Servers take only an object as the whole answer."""
    inner = {name: part for name, part in schema.items() if name != "$defs"}
    outer = {"type": "object", "properties": {key: inner}, "required": [key]}
    return outer | ({"$defs": schema["$defs"]} if "$defs" in schema else {})


def instructions(schema: JsonObject, key: str | None) -> str:
    """Small models follow a sentence better than a schema, so simple values get one."""
    if key == "value" and (words := _in_words(schema)):
        return f'Answer only with JSON: {{"value": …}}, where the value is {words}.'
    is_plain_list = key == "values" and schema.keys() <= {"type", "items", "uniqueItems"}
    if is_plain_list and (words := _in_words(schema.get("items", {}))):
        return f'Answer only with JSON: {{"values": […]}}, where each item is {words}.'
    whole = json.dumps(wrapped(schema, key) if key else schema, ensure_ascii=False)
    return f"Answer only with a JSON object that fits this schema:\n{whole}"


def _in_words(schema: JsonObject) -> str | None:
    if not schema.keys() <= {"type", "enum", "format", "description"}:
        return None
    about = f" ({schema['description']})" if "description" in schema else ""
    if "enum" in schema:
        options = ", ".join(json.dumps(option, ensure_ascii=False) for option in schema["enum"])
        return f"one of {options}{about}"
    if "format" in schema:
        return f"a date as YYYY-MM-DD{about}" if schema["format"] == "date" else None
    words = _TYPES_IN_WORDS.get(str(schema.get("type")))
    return words and words + about
