"""What an error handler is told, and what it may answer."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from workbench.agents.scope import Scope

MAX_ATTEMPTS = 10


@dataclass(frozen=True)
class AgentFailure:
    """An agent's error, as an `on_error` handler gets it.

    Attempts count from 1. A handler may fix the scope before a retry.
    """

    agent: str
    error: Exception
    attempt: int
    scope: Scope


@dataclass(frozen=True)
class Recovery:
    """What an `on_error` handler wants done about a failure. Make one with the class methods."""

    action: Literal["raise", "retry", "result"]
    value: Any = None

    @classmethod
    def fail(cls) -> Recovery:
        """Let the error rise to the next handler. Returning None means the same."""
        return cls("raise")

    @classmethod
    def retry(cls) -> Recovery:
        """Run the failed agent again."""
        return cls("retry")

    @classmethod
    def result(cls, value: Any) -> Recovery:
        """Go on as if the failed agent had answered `value`."""
        return cls("result", value)


ErrorHandler: TypeAlias = Callable[[AgentFailure], Recovery | Awaitable[Recovery | None] | None]
