"""A function's parameters as a tool's: the schema, and the values that the function gets."""

from __future__ import annotations

import functools
import inspect
import json
import math
from collections.abc import Callable, Mapping
from enum import Enum
from types import NoneType
from typing import Annotated, Any, NotRequired, cast

import pydantic
import typing_extensions
from pydantic.fields import FieldInfo

from workbench.core.annotations import (
    LocalTypes,
    describe_invalid,
    portable,
    split_annotated,
    type_adapter,
)
from workbench.core.context import InvocationContext, MemoryId, ToolContext
from workbench.core.errors import DeclarationError
from workbench.core.jsondata import Json, to_json
from workbench.core.parsing.json_search import Number
from workbench.core.parsing.kinds import admits_none, marks_of, unwrapped
from workbench.core.parsing.normalization import MisfitError, Normalizers
from workbench.core.parsing.schemas import answer_schema
from workbench.tools.context import context_reader


class ToolSignature:
    """A function's parameters, split into those that the model fills and those that we do."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        hints: Mapping[str, Any],
        described: Mapping[str, str | None],
        local: LocalTypes,
    ) -> None:
        self._name, self._local = name, local
        self._parameters = inspect.signature(function).parameters
        fixed = function.keywords if isinstance(function, functools.partial) else {}
        self._hints = {name: hints.get(name, Any) for name in self._parameters}
        self._hidden = {
            item.name: supply
            for item in self._parameters.values()
            if (supply := self._supplier(item, item.name in fixed))
        }
        shown = [item for item in self._parameters.values() if item.name not in self._hidden]
        self.defaults = {item.name: item.default for item in shown if _has_plain_default(item)}
        fields = {item.name: self._field(item, described.get(item.name)) for item in shown}
        self._adapter = type_adapter(
            cast(Any, typing_extensions.TypedDict)("Arguments", fields), local
        )
        self.schema = answer_schema(self._adapter, local, plain=False)
        if len(self.schema["properties"]) != len(shown):
            raise DeclarationError(
                f"The model must see each parameter of the tool {name!r} under a name of its own. "
                "Check their aliases."
            )
        # A parameter goes by its alias, if it has one.
        self._names: dict[str, str] = dict(zip(self.schema["properties"], fields, strict=True))
        normalizers = Normalizers(local)
        self._normalize = {
            name: normalizers.of(portable(self._hints[name], local)) for name in fields
        }
        for key, parameter in zip(self._names, shown, strict=True):
            default = parameter.default
            default = default.default if isinstance(default, FieldInfo) else default
            if "default" in self.schema["properties"][key] or parameter.name in self.defaults:
                _show_default(self.schema["properties"][key], default)

    def convert(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return the values by parameter, or raise a ValueError that a model can act on."""
        given = {}
        for key, value in arguments.items():
            if (name := self._names.get(key)) is None:
                known = ", ".join(self._names) or "none"
                raise ValueError(f"there is no parameter {key!r}. Parameters: {known}.")
            is_optional = key not in self.schema.get("required", ())
            if value is None and is_optional and not admits_none(self._hints[name]):
                continue  # models write null for a parameter that they mean to leave out
            try:
                given[key] = self._normalize[name](value) if _is_json(value) else value
            except MisfitError as error:
                raise ValueError(f"{key}: {error}") from None
        try:
            if _is_json(given):  # a strict model takes a date as a string only from JSON
                values = dict(self._adapter.validate_json(json.dumps(given)))
            else:
                values = dict(self._adapter.validate_python(given))
        except pydantic.ValidationError as error:
            raise ValueError(describe_invalid(error)) from None
        # What a program passes for a parameter with no type arrives as that very object.
        untyped = {key for key in given if self._hints[self._names[key]] is Any}
        return values | {
            self._names[key]: arguments[key]
            for key in untyped
            if isinstance(arguments[key], list | dict) and _is_json(arguments[key], exact=True)
        }

    def bind(
        self, arguments: Mapping[str, Any], context: InvocationContext
    ) -> tuple[list[Any], dict[str, Any]]:
        named = {**arguments, **{name: get(context) for name, get in self._hidden.items()}}
        only_positional = [p for p in self._parameters.values() if p.kind is p.POSITIONAL_ONLY]
        return [named.pop(item.name, item.default) for item in only_positional], named

    def _supplier(
        self, parameter: inspect.Parameter, is_fixed: bool
    ) -> Callable[[InvocationContext], object] | None:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise DeclarationError(
                f"The tool {self._name!r} takes {parameter}, which a model cannot fill. "
                "Name each parameter."
            )
        hint = self._hints[parameter.name]
        marks = marks_of(hint)
        if is_fixed:
            return lambda context: parameter.default
        if any(mark is InvocationContext for mark in marks):
            return lambda context: context
        if any(mark is MemoryId for mark in marks):
            return lambda context: context.memory_id
        if any(mark is ToolContext for mark in marks):
            read = context_reader(self._name, parameter, hint, self._local)
            return lambda context: read(context.tool_context)
        return None

    def _field(self, parameter: inspect.Parameter, described: str | None) -> Any:
        hint = self._hints[parameter.name]
        try:
            annotation = portable(hint, self._local)
            type_adapter(unwrapped(annotation)[0], self._local)
        except TypeError as error:
            raise DeclarationError(
                f"The parameter {parameter.name!r} of the tool {self._name!r} has a type that a "
                f"model cannot write as JSON: {error}. If the caller supplies it, mark it as "
                "Annotated[…, ToolContext]."
            ) from None
        marks = marks_of(hint)
        texts = [described, *(mark for mark in marks if isinstance(mark, str))]
        bare, own = split_annotated(annotation)
        added = [mark for mark in own if not isinstance(mark, str)]
        if description := next(filter(None, reversed(texts)), None):
            added.insert(0, pydantic.Field(description=description))
        if isinstance(parameter.default, FieldInfo):
            added.append(parameter.default)
        annotation = cast(Any, Annotated)[(bare, *added)] if added else bare
        return NotRequired[annotation] if _has_plain_default(parameter) else annotation


def _has_plain_default(parameter: inspect.Parameter) -> bool:
    return parameter.default is not parameter.empty and not isinstance(parameter.default, FieldInfo)


def _show_default(schema: Json, default: object) -> None:
    if default is None:
        schema.pop("default", None)
    elif isinstance(default, Enum) and not isinstance(default.value, str):
        schema["default"] = default.name
    elif default is not inspect.Parameter.empty:
        schema["default"] = to_json(default)


def _is_json(value: Any, *, exact: bool = False) -> bool:
    """With `exact`, a number that keeps its digits does not count."""
    if type(value) is list:
        return all(_is_json(item, exact=exact) for item in value)
    if type(value) is dict:
        return all(type(key) is str and _is_json(item, exact=exact) for key, item in value.items())
    if type(value) is Number:
        return not exact
    return (
        math.isfinite(value) if type(value) is float else type(value) in (str, int, bool, NoneType)
    )
