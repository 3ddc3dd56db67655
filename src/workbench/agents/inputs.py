"""What an agent reads from the scope, as its function's parameters declare it."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from keyword import iskeyword
from types import SimpleNamespace
from typing import Annotated, Any, cast

from workbench.agents.scope import ABSENT, Key, Scope
from workbench.core import gate
from workbench.core.annotations import (
    describe_invalid,
    local_types,
    split_annotated,
    type_adapter,
    type_hints,
)
from workbench.core.context import InvocationContext, MemoryId, ToolContext
from workbench.core.errors import ArgumentError, DeclarationError
from workbench.core.parsing.kinds import marks_of
from workbench.tools.context import context_reader

_Parameter = inspect.Parameter


@dataclass(frozen=True)
class Input:
    """One value from the scope. Where it is absent and not `required`, `default` serves."""

    key: str
    parameter: str
    annotation: Any = Any
    default: Any = ABSENT
    required: bool = True
    is_memory_id: bool = False
    default_factory: Callable[..., Any] | None = None
    check: Callable[[Any], Any] | None = None
    """Holds a value against the constraints of the parameter's `Field`."""

    @classmethod
    def named(cls, key: str | Key[Any]) -> Input:
        if isinstance(key, str):
            return cls(key, key)
        return cls(key.name, key.name, key.type, key.default, key.default is ABSENT)


@dataclass(frozen=True)
class AgentParameters:
    """A function's inputs, the parameter that wants the scope itself, and its return type."""

    inputs: tuple[Input, ...]
    scope: str | None
    returns: Any
    supplied: Mapping[str, Callable[[], object]]
    """For each parameter that takes the tool context or the invocation's, what gives its value."""

    @classmethod
    def of(cls, function: Callable[..., Any], where: str) -> AgentParameters:
        try:
            signature = inspect.signature(function)
        except ValueError:
            problem = f"The parameters of {where} cannot be read. Wrap it in a function."
            raise DeclarationError(problem) from None
        hints = _hints(function, signature)
        inputs, scope = [], None
        supplied: dict[str, Callable[[], object]] = {}
        for name, parameter in signature.parameters.items():
            if name == "self" or parameter.kind in (
                parameter.VAR_POSITIONAL,
                parameter.VAR_KEYWORD,
            ):
                continue
            if parameter.kind is parameter.POSITIONAL_ONLY:
                raise DeclarationError(
                    f"{where} takes {name} by position only, and an agent's arguments go by name."
                )
            annotation = hints.get(name, _known(parameter.annotation))
            if annotation is Scope or (name == "scope" and annotation is Any):
                scope = name
            elif any(mark is ToolContext for mark in marks_of(annotation)):
                read = context_reader(where, parameter, annotation, local_types())
                supplied[name] = partial(_from_tool_context, read)
            elif any(mark is InvocationContext for mark in marks_of(annotation)):
                supplied[name] = gate.current_context
            else:
                inputs.append(
                    _with_field(_input(parameter, annotation), parameter, annotation, where)
                )
        returns = hints.get("return", _known(signature.return_annotation))
        return cls(tuple(inputs), scope, returns, supplied)

    def by_parameter(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return {item.parameter: arguments[item.key] for item in self.inputs}


def _from_tool_context(read: Callable[[object], object]) -> object:
    return read(gate.current_tool_context())


def _hints(function: Callable[..., Any], signature: inspect.Signature) -> dict[str, Any]:
    """Leave out each type that exists only for the type checker, unless it carries a mark."""
    owner = function.func if isinstance(function, partial) else function
    owner = owner if inspect.isroutine(owner) else type(owner).__call__
    local = local_types()
    with suppress(DeclarationError):
        return type_hints(owner, local)
    written = {name: item.annotation for name, item in signature.parameters.items()}
    hints: dict[str, Any] = {}
    for name, annotation in (written | {"return": signature.return_annotation}).items():
        alone: Any = SimpleNamespace(
            __wrapped__=owner, __qualname__=owner.__qualname__, __annotations__={name: annotation}
        )
        try:
            hints |= {} if annotation is _Parameter.empty else type_hints(alone, local)
        except DeclarationError:
            if re.search(r"\b(Key|MemoryId|ToolContext)\b", str(annotation)):
                raise
    return hints


def _known(annotation: Any) -> Any:
    return Any if annotation is _Parameter.empty or isinstance(annotation, str) else annotation


def _input(parameter: inspect.Parameter, annotation: Any) -> Input:
    bare, marks = split_annotated(annotation)[0], marks_of(annotation)
    found = Input.named(next((mark for mark in marks if isinstance(mark, Key)), parameter.name))
    found = replace(found, parameter=parameter.name, annotation=bare)
    if parameter.default is not parameter.empty:
        found = replace(found, default=parameter.default, required=False)
    if any(mark is MemoryId or isinstance(mark, MemoryId) for mark in marks):
        found = replace(found, is_memory_id=True, required=False)
    return found


def _with_field(found: Input, parameter: inspect.Parameter, annotation: Any, where: str) -> Input:
    """Take the alias, default and constraints of a pydantic `Field`, as a tool does."""
    import pydantic
    from pydantic.fields import FieldInfo

    if not any(isinstance(mark, FieldInfo) for mark in (*marks_of(annotation), parameter.default)):
        return found
    if parameter.default is parameter.empty:
        field = FieldInfo.from_annotation(annotation)
    else:
        field = FieldInfo.from_annotated_attribute(annotation, parameter.default)
    if field.alias and found.key == found.parameter:
        found = replace(found, key=field.alias)
    if not field.is_required():
        default = None if field.default_factory else field.default
        found = replace(
            found, default=default, default_factory=field.default_factory, required=False
        )
    elif isinstance(found.default, FieldInfo):
        found = replace(found, default=ABSENT, required=not found.is_memory_id)
    if not (
        constraints := [item for item in field.metadata if not isinstance(item, Key | str | type)]
    ):
        return found
    adapter = type_adapter(cast(Any, Annotated)[(found.annotation, *constraints)], local_types())

    def check(value: Any) -> Any:
        try:
            return adapter.validate_python(value)
        except pydantic.ValidationError as error:
            problem = f"The argument {found.key!r} of {where} is wrong: {describe_invalid(error)}."
            raise ArgumentError(problem, code="bad_arguments") from None

    return replace(found, check=check)


def merged(inputs: Iterable[Input]) -> tuple[Input, ...]:
    """Return each key once, as required if anyone requires it."""
    by_key: dict[str, Input] = {}
    for item in inputs:
        if item.key not in by_key or item.required > by_key[item.key].required:
            by_key[item.key] = item
    return tuple(by_key.values())


def signature_of(inputs: Iterable[Input]) -> inspect.Signature:
    """Return how an agent is called. Further keywords go to the scope, for conditions to read."""
    named = [item for item in inputs if item.key.isidentifier() and not iskeyword(item.key)]
    parameters = [
        _Parameter(
            item.key,
            _Parameter.POSITIONAL_OR_KEYWORD,
            default=_Parameter.empty if item.required else item.default,
            annotation=item.annotation,
        )
        for item in sorted(named, key=lambda item: not item.required)
    ]
    return inspect.Signature([*parameters, _Parameter("_others", _Parameter.VAR_KEYWORD)])
