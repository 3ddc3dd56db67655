"""What a guardrail is given, and what it may answer."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from workbench.core.context import InvocationContext
from workbench.core.messages import AiMessage, Message, UserMessage
from workbench.core.sources import Source

Stage: TypeAlias = Literal["input", "output"]


@dataclass(frozen=True, kw_only=True)
class GuardrailRequest:
    """The message to check, with what surrounds it. `memory` holds the earlier turns.

    `part` is set when `message` holds some other text of the caller's, such as "attachment 1".
    """

    message: UserMessage | AiMessage
    context: InvocationContext
    user_message: UserMessage | None = None
    memory: tuple[Message, ...] = ()
    sources: tuple[Source, ...] = ()
    attempt: int = 1
    part: str | None = None

    @property
    def text(self) -> str:
        """The text to check."""
        return self.message.text

    @property
    def stage(self) -> Stage:
        """`input` for a user's message, and `output` for an answer."""
        return "input" if isinstance(self.message, UserMessage) else "output"


@dataclass(frozen=True)
class Verdict:
    """A guardrail's answer. Make one with the class methods."""

    outcome: Literal["pass", "rewrite", "fail", "fatal", "retry", "reprompt"]
    message: str | None = None
    text: str | None = None
    instruction: str | None = None

    @classmethod
    def ok(cls) -> Verdict:
        """Go on. Returning None means the same."""
        return cls("pass")

    @classmethod
    def rewrite(cls, text: str, message: str | None = None) -> Verdict:
        """Go on with `text` in place of the message's own."""
        return cls("rewrite", message, text=text)

    @classmethod
    def fail(cls, message: str) -> Verdict:
        """Run the other guardrails, then raise all failures together."""
        return cls("fail", message)

    @classmethod
    def fatal(cls, message: str) -> Verdict:
        """Stop and raise."""
        return cls("fatal", message)

    @classmethod
    def retry(cls, message: str) -> Verdict:
        """Ask the model again, as before. For output guardrails only."""
        return cls("retry", message)

    @classmethod
    def reprompt(cls, message: str, instruction: str | None = None) -> Verdict:
        """Ask again with `instruction`, or else `message`, added. For output guardrails only."""
        return cls("reprompt", message, instruction=instruction or message)


Guardrail: TypeAlias = Callable[[GuardrailRequest], Verdict | Awaitable[Verdict | None] | None]
"""A function, sync or async, that checks a message and returns a Verdict, or None to pass it.

Its name in traces is its `name` attribute, or else that of the function or its class.
"""
