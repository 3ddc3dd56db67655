"""An expectation as a check of a case's turns, and the ways in which one spans several."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from workbench.core.invocation import Invocation
from workbench.rerun.values import as_text

Turns: TypeAlias = Sequence[Invocation]
TurnCheck: TypeAlias = Callable[[Invocation], Awaitable[str | None]]
Rule: TypeAlias = Callable[[Turns], str | None]
"""Both return what is wrong, or None."""


@dataclass(frozen=True)
class Unmet:
    """What is wrong, and in which turn, counted from 1, if one is to blame."""

    message: str
    turn: int | None = None


@dataclass(frozen=True)
class Expectation:
    """One that `may_ask` a model is recorded too."""

    key: str
    check: Callable[[Turns], Awaitable[Unmet | None]]
    may_ask: bool = False
    needs_end: bool = True
    """A later turn could still meet it, so it says nothing of a conversation that broke off."""
    turn: int | None = None
    """The only turn that it is about."""

    def of_turn(self, number: int) -> Expectation:
        return replace(self, turn=number, needs_end=False)


def answer_of(invocation: Invocation) -> str | None:
    """The accepted text, or the returned value of code that has no text."""
    output = invocation.text or invocation.output
    return None if output is None else as_text(output)


def transcript(messages: Iterable[str]) -> str:
    """Later lines of a message are indented, so that none can pass for another speaker's."""
    return "\n".join("\n  ".join(message.splitlines()) for message in messages)


def awaitable(rule: Callable[[Invocation], str | None]) -> TurnCheck:
    async def check(invocation: Invocation) -> str | None:
        return rule(invocation)

    return check


def in_every_turn(key: str, check: TurnCheck, *, may_ask: bool = False) -> Expectation:
    """Among several, a turn that failed has no answer to check."""

    async def every(turns: Turns) -> Unmet | None:
        for number, turn in enumerate(turns, 1):
            if (turn.status == "ok" or len(turns) == 1) and (fault := await check(turn)):
                return Unmet(fault, number)
        return None

    return Expectation(key, every, may_ask, needs_end=False)


def in_some_turn(key: str, check: TurnCheck) -> Expectation:
    async def some(turns: Turns) -> Unmet | None:
        for turn in turns:
            if (fault := await check(turn)) is None:
                return None
        return Unmet(f"{fault}" + f" This holds for all {len(turns)} turns." * (len(turns) > 1))

    return Expectation(key, some)


def in_last_turn(key: str, check: TurnCheck) -> Expectation:
    async def last(turns: Turns) -> Unmet | None:
        fault = await check(turns[-1])
        return Unmet(fault, len(turns)) if fault else None

    return Expectation(key, last)


def in_all_together(key: str, rule: Rule) -> Expectation:
    async def together(turns: Turns) -> Unmet | None:
        fault = rule(turns)
        return Unmet(fault) if fault else None

    return Expectation(key, together)


def at_all_times(key: str, rule: Rule) -> Expectation:
    """For a rule that stays broken once it is, so that there is a turn which broke it."""

    async def always(turns: Turns) -> Unmet | None:
        if (fault := rule(turns)) is None:
            return None
        return Unmet(fault, next(n for n in range(1, len(turns) + 1) if rule(turns[:n])))

    return Expectation(key, always, needs_end=False)
