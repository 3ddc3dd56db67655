"""Structured prompts: records that carry a template over their fields."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from workbench.core.errors import DeclarationError, suggest
from workbench.prompts.templates import Template

C = TypeVar("C", bound=type)
_MARK = "__workbench_prompt__"


def structured_prompt(template: str, /) -> Callable[[C], C]:
    """Decorate a dataclass or pydantic model, so that an instance can be passed as a prompt.

    The text that is sent is `template`, filled with the instance's fields.
    """
    if not isinstance(template, str):
        raise DeclarationError('Write @structured_prompt("a template over the {{fields}}").')

    def mark(kind: C) -> C:
        parsed = Template(template, origin=kind.__name__)
        known = {name for base in kind.__mro__ for name in getattr(base, "__annotations__", ())}
        known |= {name for name in dir(kind) if isinstance(getattr(kind, name, None), property)}
        for name in sorted(parsed.variables - known):
            raise DeclarationError(
                f"The template of {kind.__name__} uses {{{{{name}}}}}, which is not a field. "
                f"{suggest(name, known)}"
            )
        setattr(kind, _MARK, parsed)
        return kind

    return mark


def template_of(value: object) -> Template | None:
    template: Template | None = getattr(type(value), _MARK, None)
    return template


def fields_of(value: Any, template: Template) -> Mapping[str, Any]:
    """Return what the template reads, and the other fields too, which may hold attachments."""
    is_dataclass = dataclasses.is_dataclass(value)
    names = [field.name for field in dataclasses.fields(value)] if is_dataclass else vars(value)
    return {name: getattr(value, name) for name in (*names, *template.variables)}
