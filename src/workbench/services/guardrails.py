"""Which guardrails a method gets from its declaration, and declarations that would get none."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.core.errors import DeclarationError
from workbench.guardrails.chain import collect_guardrails
from workbench.guardrails.verdicts import Guardrail
from workbench.services.decorators import Decorations, own_marks

STAGES = ("input_guardrails", "output_guardrails")


@dataclass(frozen=True)
class DeclaredGuardrails:
    """What the decorators set for one stage of one method, the nearest first."""

    guardrails: tuple[Guardrail, ...]
    replaces_service: bool


def declared_guardrails(interface: type, name: str, stage: str) -> DeclaredGuardrails:
    """Add up those of the method, of the methods that it overrides, and of the classes.

    `replace=True` on a class leaves alone what an unrelated base declares.
    """
    declaring = [base for base in interface.__mro__ if name in vars(base)]
    found: list[Sequence[Guardrail | type]] = []
    for base in declaring:
        if level := getattr(own_marks(vars(base)[name]), stage):
            found.append(level.guardrails)
            if level.replace:
                return DeclaredGuardrails(added_up(*found), True)
    replacing: list[type] = []
    for base in interface.__mro__:
        level = getattr(own_marks(base), stage)
        if level and not any(base in nearer.__mro__ for nearer in replacing):
            found.append(level.guardrails)
            replacing += [base] * level.replace
    related = [b for b in replacing if declaring[0] in b.__mro__ or b in declaring[0].__mro__]
    return DeclaredGuardrails(added_up(*found), bool(related))


def added_up(*levels: Sequence[Guardrail | type]) -> tuple[Guardrail, ...]:
    """Join the levels in order. A guardrail that stands on two of them runs once."""
    kept: list[Guardrail | type] = []
    for level in levels:
        kept += [item for item in level if item not in kept]
    return collect_guardrails(kept)


def overridden_marks(interface: type, name: str) -> list[Decorations]:
    """Return the marks of a method and of those that it overrides, the nearest first."""
    return [own_marks(vars(base)[name]) for base in interface.__mro__ if name in vars(base)]


def guard_in(marks: Iterable[Decorations]) -> str | None:
    """Return the name of a decorator among `marks` that guards calls, if there is one."""
    names = (*STAGES, "moderate")
    return next((name for one in marks for name in names if getattr(one, name)), None)


def refuse_guards(function: Callable[..., Any], owner: type | None, why: str) -> None:
    """Raise if `function` or its class has a guard, which would not run for the reason `why`."""
    marks = [own_marks(getattr(function, "__func__", function))]
    name = getattr(function, "__name__", "__call__")
    if owner is None and not inspect.isfunction(function):
        owner = type(getattr(function, "__self__", function))
    if owner is not None:
        marks += [*overridden_marks(owner, name), *map(own_marks, owner.__mro__)]
    if guard := guard_in(marks):
        raise DeclarationError(f"The @{guard} of {name} would never run: {why}")
