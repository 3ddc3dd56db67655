"""The decorators that declare a service: its templates, guardrails and moderation."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from workbench.core.annotations import LocalTypes, local_types
from workbench.core.errors import DeclarationError
from workbench.guardrails.verdicts import Guardrail
from workbench.prompts.prompt import Prompt

D = TypeVar("D", bound=Callable[..., Any])
_MARK = "__workbench_service__"


class UserTemplate:
    """Marks a parameter whose argument is the user template: `Annotated[str, UserTemplate]`.

    Give it only text that you wrote. For what a user typed, mark with `UserMessage`.
    """


@dataclass(frozen=True)
class GuardrailMark:
    """What one `@input_guardrails` or `@output_guardrails` said."""

    guardrails: tuple[Guardrail | type, ...]
    replace: bool


@dataclass(frozen=True)
class Decorations:
    """What the decorators on one method or class said. None is "nothing"."""

    system: str | Prompt | Path | None = None
    user: str | Prompt | Path | None = None
    input_guardrails: GuardrailMark | None = None
    output_guardrails: GuardrailMark | None = None
    max_output_retries: int | None = None
    moderate: bool | None = None
    local: LocalTypes = field(default_factory=dict)


def decorations_of(owner: object) -> Decorations:
    """A class has the marks of its bases, except where it has its own."""
    merged = Decorations()
    for holder in reversed(owner.__mro__) if isinstance(owner, type) else [owner]:
        merged = replace(merged, **vars(holder).get(_MARK, {}))
    return merged


def own_marks(owner: object) -> Decorations:
    """Return only what stands on `owner` itself."""
    return Decorations(**getattr(owner, "__dict__", {}).get(_MARK, {}))


def system_message(
    template: str | Prompt | None = None, /, *, file: str | PathLike[str] | None = None
) -> Callable[[D], D]:
    """Give a method, or all methods of a class, a system template. `{{name}}` is a parameter.

    A relative `file` is looked for beside the module, and then in the working folder.
    """
    return _template_mark("system", template, file)


def user_message(
    template: str | Prompt | None = None, /, *, file: str | PathLike[str] | None = None
) -> Callable[[D], D]:
    """Give a method its user template. `{{name}}` is a parameter, and `{{it}}` the only one."""
    return _template_mark("user", template, file)


def input_guardrails(*guardrails: Guardrail | type, replace: bool = False) -> Callable[[D], D]:
    """Check the user's message of a method or class, before the guardrails further out.

    With `replace`, those do not run.
    """
    return _guardrail_mark("input_guardrails", GuardrailMark(guardrails, replace), {})


def output_guardrails(
    *guardrails: Guardrail | type, max_retries: int | None = None, replace: bool = False
) -> Callable[[D], D]:
    """Check the answers of a method or class, before the guardrails further out.

    With `replace`, those do not run.
    """
    retries = {} if max_retries is None else {"max_output_retries": max_retries}
    return _guardrail_mark("output_guardrails", GuardrailMark(guardrails, replace), retries)


def _guardrail_mark(name: str, mark: GuardrailMark, more: Mapping[str, Any]) -> Callable[[D], D]:
    if not (mark.guardrails or mark.replace or more):
        raise DeclarationError(
            f"@{name}() adds nothing. To switch off those further out, write @{name}(replace=True)."
        )
    return lambda owner: _marked(owner, name, {name: mark, **more})


def moderate(owner: D, /) -> D:
    """Have the service's `moderation_model` check the calls of a method or class."""
    return _marked(owner, "moderate", {"moderate": True})


def _template_mark(
    role: str, template: str | Prompt | None, file: str | PathLike[str] | None
) -> Callable[[D], D]:
    name = f"{role}_message"
    if (template is None) == (file is None) or not isinstance(template, str | Prompt | None):
        raise DeclarationError(f'Write @{name}("a template") or @{name}(file="prompt.md").')

    def mark(owner: D) -> D:
        if role == "user" and isinstance(owner, type):
            raise DeclarationError(f"@user_message belongs on a method, not on {owner.__name__}.")
        return _marked(owner, name, {role: template if file is None else _found(Path(file), owner)})

    return mark


def _found(file: Path, owner: Callable[..., Any]) -> Path:
    try:
        beside = Path(inspect.getfile(owner)).parent / file
    except (TypeError, OSError):  # a notebook's class has no file
        return file.absolute()
    return file.absolute() if file.exists() and not beside.exists() else beside.absolute()


def _marked(owner: D, decorator: str, marks: Mapping[str, Any]) -> D:
    if not (inspect.isfunction(owner) or isinstance(owner, type)):
        raise DeclarationError(f"@{decorator} belongs on a method or a class, not on {owner!r}.")
    earlier = vars(owner).get(_MARK, {})
    if earlier.keys() & marks.keys():
        raise DeclarationError(f"{owner.__qualname__} has @{decorator} twice. Keep one.")
    setattr(owner, _MARK, {**earlier, **marks, "local": earlier.get("local") or local_types()})
    return owner
