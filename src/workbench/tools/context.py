"""Giving a parameter marked ToolContext the value that the caller supplied."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import NoneType
from typing import Any, get_origin

from workbench.core.annotations import LocalTypes, describe_invalid, type_adapter
from workbench.core.context import ToolContext
from workbench.core.errors import ArgumentError
from workbench.core.parsing.kinds import alternatives, unwrapped

BAD_CONTEXT = "bad_tool_context"
"""The code of an error that is the caller's to fix, and so never goes to the model."""


def context_reader(
    function: str, parameter: inspect.Parameter, hint: Any, local: LocalTypes
) -> Callable[[object], object]:
    """Return what makes the parameter's value of a context. Its errors quote no value.

    A mapping, as `--context` gives, is converted to the parameter's type. Where that type is not a
    record or a mapping, the parameter gets the entry of its own name.
    """
    name = parameter.name
    kinds = [unwrapped(member)[0] for member in alternatives(hint)]
    is_optional = NoneType in kinds

    def refuse(problem: str) -> ArgumentError:
        message = f"{function} takes its parameter {name!r} from the tool context, {problem}."
        return ArgumentError(message, code=BAD_CONTEXT)

    def absent(problem: str) -> object:
        if parameter.default is not parameter.empty:
            return parameter.default
        if is_optional:
            return None
        raise refuse(problem)

    def converted(value: object) -> object:
        from pydantic import ValidationError

        try:
            made = type_adapter(hint, local).validate_python(value)
        except ValidationError as error:
            raise refuse(f"which does not fit: {describe_invalid(error)}") from None
        except TypeError:  # it has no JSON form, as a connection has none
            return checked(value)
        return value if type(made) is type(value) and made == value else made

    def checked(value: object) -> object:
        if any(_may_be(value, kind) for kind in kinds):
            return value
        wanted = getattr(kinds[0], "__name__", kinds[0])
        raise refuse(f"which is of the type {type(value).__name__}, not {wanted}")

    def read(context: object) -> object:
        if context is None:
            return absent(
                "and none was given. Pass `context=`, a service's parameter marked ToolContext, "
                "or --context KEY=VALUE"
            )
        if not isinstance(context, Mapping):
            return checked(context)
        if any(_takes_mapping(kind) for kind in kinds):
            entry = context.get(name)
            is_entry = any(type(entry) is kind for kind in kinds if kind not in (NoneType, dict))
            return entry if is_entry else converted(context)
        return converted(context[name]) if name in context else absent(f"which has no {name!r}")

    return read


def _may_be(value: object, kind: Any) -> bool:
    """Say no only for a class that can be tested against."""
    with suppress(TypeError):
        tested = (int, float) if kind is float else get_origin(kind) or kind
        return kind is ToolContext or isinstance(value, tested)
    return True


def _takes_mapping(kind: Any) -> bool:
    kind = get_origin(kind) or kind
    if kind in (Any, object, ToolContext):
        return True
    record = {"__dataclass_fields__", "__pydantic_fields__"}
    return isinstance(kind, type) and (
        issubclass(kind, Mapping) or not record.isdisjoint(dir(kind))
    )
