"""The keys of a prompt file, in today's spelling and in Semantic Kernel's older ones."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from workbench.core.chat import ResponseFormat
from workbench.core.errors import TemplateError
from workbench.core.jsondata import Json, to_json
from workbench.prompts.documents import PromptDocument
from workbench.prompts.fields import TRUTHS, Field
from workbench.prompts.prompt import (
    DEFAULT_SERVICE,
    ExecutionSettings,
    InputVariable,
    SharedSettings,
)
from workbench.prompts.templates import find_format
from workbench.prompts.values import text_of

SCHEMA_VERSION = 1

_OWN_KEYS = ("schema", "type", "name", "description", "template", "template_format")
_GROUP_KEYS = ("input_variables", "input", "execution_settings", "completion", "models")
_VARIABLE_KEYS = ("name", "description", "default", "default_value", "is_required", "required")
# Semantic Kernel's keys that describe, or that switch off an escaping which is never done here.
_ESCAPING = ("allow_dangerously_set_content", "allow_unsafe_content")
_DESCRIBING = ("output_variable", "output_variables", "metadata", "authors", "tags", "version")
_INNER_KEYS = {
    "function_choice_behavior": ("type", "functions", "maximum_auto_invoke_attempts"),
    "response_format": ("type", "json_schema", "name", "description", "schema", "strict"),
    "json_schema": ("name", "description", "schema", "strict"),
}
# Settings that we do not have, with the value that asks for what happens anyway.
_AS_USUAL: dict[str, Json] = {
    "number_of_responses": 1,
    "results_per_prompt": 1,
    "best_of": 1,
    "logit_bias": {},
    "token_selection_biases": {},
    "extension_data": {},
}
_SCHEMA_VALUES = ("enum", "const", "default", "examples")
_SCHEMA_TEXTS = ("title", "description", "pattern", "format", "required")
_SCHEMA_FLAGS = ("additionalProperties", "unevaluatedProperties", "uniqueItems", "nullable")


def _schema(field: Field, *, is_text: bool = False) -> Json:
    """In a schema the keyword says what a word means: `enum: [1.10]` of a string is text."""
    if isinstance(field.value, list):
        return field.map(lambda item: _schema(item, is_text=is_text))
    if not isinstance(field.value, dict):
        if field.document.is_json or field.value is None:
            return field.value
        if field.path[-1] in _SCHEMA_FLAGS:
            return TRUTHS.get(str(field.value).lower(), field.value)
        return field.text() if is_text else field.value
    of_string = field.value.get("type") in ("string", ["string", "null"], ["null", "string"])
    texts = (*_SCHEMA_TEXTS, *(_SCHEMA_VALUES if of_string else ()))
    return field.map(
        lambda inner: _schema(
            inner, is_text=inner.path[-1] in texts and (of_string or type(inner.value) is not bool)
        )
    )


def _response_format(field: Field) -> ResponseFormat | None:
    keys = field.keys() if isinstance(field.value, dict) else {"type": field}
    kind = keys.get("type", field).choice("text", "json_object", "json_schema")
    if kind != "json_schema":
        return ResponseFormat() if kind == "json_object" else None
    described = keys["json_schema"].keys() if "json_schema" in keys else keys
    if "schema" not in described:
        raise field.error("A json_schema format needs json_schema with a name and a schema.")
    schema = described["schema"]
    try:
        data = json.loads(schema.value) if isinstance(schema.value, str) else _schema(schema)
    except (ValueError, RecursionError) as error:
        raise schema.error(f"The schema is not valid JSON: {error}.") from None
    if not isinstance(data, dict):
        raise schema.must_be("a JSON Schema object")
    name = described["name"].text() if "name" in described else "answer"
    return ResponseFormat(to_json(data), name)


_SETTINGS: dict[str, Callable[[Field], object]] = {
    "service_id": Field.text,
    "model_id": Field.text,
    "temperature": lambda field: field.number(0),
    "top_p": lambda field: field.number(0, 1),
    "max_tokens": lambda field: field.whole_number(1),
    "presence_penalty": Field.number,
    "frequency_penalty": Field.number,
    "stop_sequences": lambda field: tuple(filter(None, field.texts())) or None,
    "seed": Field.whole_number,
    "user": Field.text,
    "reasoning_effort": Field.text,
    "response_format": _response_format,
    "chat_system_prompt": Field.text,
}
OTHER_SPELLINGS = {
    "ai_model_id": "model_id",
    "max_completion_tokens": "max_tokens",
    "model": "model_id",
    "stop": "stop_sequences",
}
_SETTING_KEYS = (*_SETTINGS, *OTHER_SPELLINGS, "function_choice_behavior")


class PromptConfig:
    """What a prompt's file says. An unknown key is an error when `strict`, and else noted."""

    def __init__(self, document: PromptDocument, *, strict: bool) -> None:
        self.unknown_keys: list[tuple[str | None, str]] = []
        self._strict = strict
        self._keys = keys = Field(document, (), document.data).keys()
        if "schema" in keys and keys["schema"].whole_number() > SCHEMA_VERSION:
            raise keys["schema"].error(
                f"This prompt has schema {keys['schema'].value}, and this version of workbench "
                f"reads schema {SCHEMA_VERSION}. Upgrade workbench."
            )
        known = (*_OWN_KEYS, *_GROUP_KEYS, *_SETTING_KEYS, *_ESCAPING, *_DESCRIBING)
        self._check_keys(keys, (*known, "default_services"))
        for first, second in (("input_variables", "input"), ("execution_settings", "models")):
            if first in keys and second in keys and keys[second].value:
                raise keys[second].error(f"{second} is another name for {first}. Keep one.")
        self.template = keys.get("template")
        self.variables = self._variables()
        self.settings = self._all_settings()

    def text(self, key: str) -> str:
        return self._keys[key].text() if key in self._keys else ""

    def format(self, default: str) -> str:
        name = self.text("template_format") or default
        try:
            find_format(name)
        except TemplateError as error:
            raise self._keys["template_format"].error(str(error), code=error.code) from None
        return name

    def _check_keys(
        self, keys: Mapping[str, Field], known: Collection[str], service_id: str | None = None
    ) -> None:
        for key, field in keys.items():
            if key not in known and (key, field.value) not in _AS_USUAL.items():
                if self._strict:
                    raise TemplateError(field.unknown_key(known), code="unknown_key")
                self.unknown_keys.append((service_id, field.unknown_key(known)))
            elif key in _INNER_KEYS and isinstance(field.value, dict):
                self._check_keys(field.keys(), _INNER_KEYS[key], service_id)

    def _variables(self) -> tuple[InputVariable, ...]:
        listed = self._keys.get("input_variables")
        if listed is None and "input" in self._keys:
            self._check_keys(keys := self._keys["input"].keys(), ("parameters",))
            listed = keys.get("parameters")
        variables: dict[str, InputVariable] = {}
        for item in listed.items() if listed else ():
            variable = self._variable(item)
            if variables.setdefault(variable.name, variable) is not variable:
                raise item.error(f"The variable {variable.name!r} is declared twice.")
        return tuple(variables.values())

    def _variable(self, item: Field) -> InputVariable:
        if isinstance(item.value, str):
            return InputVariable(item.value)
        keys = item.keys()
        described = {key: field for key, field in keys.items() if key != "json_schema"}
        self._check_keys(described, (*_VARIABLE_KEYS, *_ESCAPING, "type"))
        if "name" not in keys:
            raise item.error("A variable needs a name.")
        default = keys.get("default") or keys.get("default_value")
        required = keys.get("is_required") or keys.get("required")
        is_required = required.truth() if required else None
        # An optional variable is empty when left out, even where a missing one is an error.
        empty = "" if required and not is_required else None
        return InputVariable(
            keys["name"].text(),
            keys["description"].text() if "description" in keys else "",
            _default(default) if default else empty,
            is_required,
        )

    def _all_settings(self) -> tuple[ExecutionSettings, ...]:
        found = []
        if listed := self._keys.get("execution_settings") or self._keys.get("models"):
            if isinstance(listed.value, list):
                found = [self._settings(item) for item in listed.items()]
            elif any(key in _SETTING_KEYS and _is_scalar(f) for key, f in listed.keys().items()):
                found = [self._settings(listed)]
            else:
                # A service id with nothing under it still names a model.
                groups = listed.entries()
                found = [
                    self._settings(groups[key], key)
                    if key in groups
                    else ExecutionSettings(service_id=key)
                    for key in map(str, listed.value)
                ]
        if "completion" in self._keys:
            found.append(self._settings(self._keys["completion"]))
        if "default_services" in self._keys and not any(item.named_models for item in found):
            usual = found[0] if found else ExecutionSettings()
            services = filter(None, self._keys["default_services"].texts())
            found = [replace(usual, service_id=name) for name in services] or found
        shared = {key: field for key, field in self._keys.items() if key in _SETTING_KEYS}
        if not shared:
            return tuple(found)
        general = ExecutionSettings(**_values(shared))
        found = [general | settings for settings in found]
        has_default = any(item.service_id in (None, DEFAULT_SERVICE) for item in found)
        if found and not has_default:
            return (*found, SharedSettings(**vars(general)))
        return tuple(found) or (general,)

    def _settings(self, group: Field, service_id: str | None = None) -> ExecutionSettings:
        keys = group.keys()
        values: dict[str, Any] = {"service_id": service_id, **_values(keys)}
        self._check_keys(keys, _SETTING_KEYS, values["service_id"])
        return ExecutionSettings(**values)


def _is_scalar(field: Field) -> bool:
    return not isinstance(field.value, dict)


def _values(keys: Mapping[str, Field]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, field in keys.items():
        name = OTHER_SPELLINGS.get(key, key)
        if name in _SETTINGS and field.value != "":
            value = _SETTINGS[name](field)
            if values.setdefault(name, value) != value:
                raise field.error(f"{name} is set twice, in two spellings. Keep one.")
        elif name == "function_choice_behavior":
            values |= _function_choice(field)
    return values


def _function_choice(field: Field) -> dict[str, Any]:
    keys = field.keys() if isinstance(field.value, dict) else {"type": field}
    kind = keys["type"].choice("auto", "required", "none") if "type" in keys else "auto"
    rounds = keys.get("maximum_auto_invoke_attempts")
    return {
        "tool_choice": kind,
        "functions": keys["functions"].texts() if "functions" in keys else None,
        "max_tool_rounds": rounds.whole_number(0) if rounds else None,
    }


def _default(field: Field) -> Json:
    """Keep `1.10` and a time of day as they are written, at any depth."""
    if isinstance(field.value, dict | list):
        return field.map(_default)
    written = field.document.as_written(field.path)
    if written is None or field.value is None or written.lower() == text_of(field.value).lower():
        return field.value
    return written
