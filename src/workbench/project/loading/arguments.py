"""Values from `--var`, a suite or a trace, converted to the types of a function's parameters."""

from __future__ import annotations

import base64
import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from typing import Any, get_args, get_origin

from workbench.core.annotations import describe_invalid, split_annotated, type_adapter, type_hints
from workbench.core.errors import ArgumentError, DeclarationError, suggest
from workbench.core.messages import Attachment, UserMessage
from workbench.core.parsing.kinds import alternatives, item_type
from workbench.core.text import one_line
from workbench.services.parameters import holds_attachments

_COLLECTIONS = (list, set, frozenset, tuple)


def bind_arguments(
    function: Callable[..., Any], name: str, values: Mapping[str, Any]
) -> tuple[inspect.BoundArguments, dict[str, Any]]:
    """Return the call, and its arguments by name. `input` may stand for a sole parameter."""
    signature = inspect.signature(function)
    every = signature.parameters.values()
    named = {p.name: p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in every)
    needed = [p.name for p in named.values() if p.default is p.empty]
    values = dict(values)
    absent = [key for key in needed if key not in values]
    if "input" in values and "input" not in named and len(absent) == 1:
        values[absent.pop()] = values.pop("input")
    if not takes_any and (unknown := [key for key in values if key not in named]):
        problem = f"{name} has no parameter {unknown[0]!r}. {suggest(unknown[0], named)}"
        raise ArgumentError(problem)
    if absent:
        flags = " ".join(f"--var {key}=…" for key in absent)
        raise ArgumentError(f"{name} needs a value for {', '.join(absent)}: add {flags}")
    hints = parameter_hints(function)
    arguments = {key: _converted(key, item, hints.get(key, Any)) for key, item in values.items()}
    rest = dict(arguments)
    positional = [rest.pop(p.name, p.default) for p in every if p.kind is p.POSITIONAL_ONLY]
    return signature.bind(*positional, **rest), arguments


def parameter_hints(function: Callable[..., Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    return {name: item.annotation for name, item in parameters.items()} | _hints(function)


def _hints(function: Callable[..., Any]) -> dict[str, Any]:
    if hasattr(function, "__signature__"):
        return {}
    try:
        return type_hints(function if inspect.isroutine(function) else type(function).__call__, {})
    except DeclarationError:  # a type that exists only for the type checker: leave its value alone
        return {}


def _converted(name: str, value: object, annotation: Any) -> object:
    bare = split_annotated(annotation)[0]
    if bare in (Any, inspect.Parameter.empty) or isinstance(bare, str):
        return value
    if value is not None and holds_attachments(bare):
        attachments = list(map(_attachment, value if isinstance(value, list) else [value]))
        takes_many = any(item_type(member) is not None for member in alternatives(bare))
        return attachments if takes_many or isinstance(value, list) else attachments[0]
    if bare is UserMessage and isinstance(value, str):
        return UserMessage(value)

    import pydantic

    try:
        adapter = type_adapter(bare, {})
    except TypeError:
        if isinstance(bare, type) and isinstance(value, bare):
            return value
        raise ArgumentError(f"{name} has a type that cannot be written as text or JSON.") from None
    faults = []
    for reading in _readings(value, bare):
        try:
            return adapter.validate_python(reading)
        except pydantic.ValidationError as error:
            faults.append(describe_invalid(error))
    raise ArgumentError(f"{name} cannot be {one_line(repr(value), 60)}: {faults[-1]}.")


def _attachment(value: Any) -> Attachment:
    """Take an attachment, the path or address of one, or its form in a trace."""
    if isinstance(value, Attachment):
        return value
    if isinstance(value, str):
        from workbench.storage.attachments import load_attachment

        return load_attachment(value)
    try:
        data = base64.urlsafe_b64decode(value["data"]) if value.get("data") else None
        return Attachment(value["media_type"], data, value.get("url"), value.get("name"))
    except (AttributeError, KeyError, TypeError, ValueError):
        raise ArgumentError(
            f"{one_line(repr(value), 60)} is not an attachment. Give a path."
        ) from None


def _readings(value: object, kind: Any) -> Iterator[object]:
    """Yield what a text may mean: itself, an enum's member, JSON, or a list with commas."""
    yield value
    if not isinstance(value, str):
        return
    for part in (kind, *get_args(kind)):
        if isinstance(part, type) and issubclass(part, Enum):
            yield from (member for member in part if member.name.casefold() == value.casefold())
    try:
        yield json.loads(value)
    except (ValueError, RecursionError):
        if value.lstrip().startswith(("[", "{")):
            return
    if any((get_origin(part) or part) in _COLLECTIONS for part in (kind, *get_args(kind))):
        yield [item.strip() for item in value.split(",") if item.strip()]
