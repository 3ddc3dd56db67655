"""Questions about the scope that switch an agent on or end a loop."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from workbench.agents.scope import Scope
from workbench.core.concurrency import call_user
from workbench.core.errors import ArgumentError, DeclarationError

ScopeFunction: TypeAlias = Callable[[Scope], Any]


@dataclass(frozen=True)
class Condition:
    """A test of the scope, and what it means in words. It may be asked more than once."""

    description: str
    test: ScopeFunction


def as_condition(given: Condition | ScopeFunction, where: str) -> Condition:
    """A plain function is described by its docstring, or else by its name."""
    test = given.test if isinstance(given, Condition) else given
    check_reads_scope(test, where)
    if isinstance(given, Condition):
        return given
    name = getattr(test, "__name__", "")
    words = name.replace("_", " ").strip() if name.isidentifier() else "its condition holds"
    return Condition(summary(test).removesuffix(".") or words, test)


def summary(thing: object) -> str:
    """Return the first paragraph of the docstring that `thing` itself was given."""
    text = thing.__doc__ if inspect.isroutine(thing) or isinstance(thing, type) else None
    return " ".join((text or "").strip().split("\n\n")[0].split())


def check_reads_scope(function: Any, where: str) -> None:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        problem = f"{where} is {function!r}. Give a function of one argument, the scope."
        raise DeclarationError(problem) from None
    except ValueError:  # a built-in that does not tell its signature
        pass


async def ask_scope(function: ScopeFunction, scope: Scope, where: str) -> Any:
    try:
        return await call_user(function, scope)
    except ArgumentError as error:
        if error.code != "missing_key":
            raise
        raise ArgumentError(f"{where} failed. {error}", code=error.code) from None
