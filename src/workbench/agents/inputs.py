"""What an agent reads from the scope, as its function's parameters declare it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from keyword import iskeyword
from typing import Any

from workbench.agents.scope import ABSENT, Key, Scope
from workbench.core.annotations import local_types, split_annotated, type_hints
from workbench.core.context import MemoryId
from workbench.core.errors import DeclarationError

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

    @classmethod
    def of(cls, function: Callable[..., Any], where: str) -> AgentParameters:
        try:
            signature = inspect.signature(function)
        except ValueError:
            problem = f"The parameters of {where} cannot be read. Wrap it in a function."
            raise DeclarationError(problem) from None
        hints = _hints(function)
        inputs, scope = [], None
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
            else:
                inputs.append(_input(parameter, annotation))
        return cls(tuple(inputs), scope, hints.get("return", _known(signature.return_annotation)))

    def by_parameter(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return {item.parameter: arguments[item.key] for item in self.inputs}


def _hints(function: Callable[..., Any]) -> dict[str, Any]:
    owner = getattr(function, "func", function)  # a partial
    try:
        return type_hints(
            owner if inspect.isroutine(owner) else type(owner).__call__, local_types()
        )
    except DeclarationError:  # a type that exists only for the type checker
        return {}


def _known(annotation: Any) -> Any:
    return Any if annotation is _Parameter.empty or isinstance(annotation, str) else annotation


def _input(parameter: inspect.Parameter, annotation: Any) -> Input:
    bare, marks = split_annotated(annotation)
    found = Input.named(next((mark for mark in marks if isinstance(mark, Key)), parameter.name))
    found = replace(found, parameter=parameter.name, annotation=bare)
    if parameter.default is not parameter.empty:
        found = replace(found, default=parameter.default, required=False)
    if any(mark is MemoryId or isinstance(mark, MemoryId) for mark in marks):
        found = replace(found, is_memory_id=True, required=False)
    return found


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
