"""When a program's call is held."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from workbench.core.chat import ChatRequest, ChatResponse
from workbench.core.errors import UsageError
from workbench.core.events import Failure
from workbench.core.messages import AiMessage
from workbench.core.patterns import user_pattern
from workbench.core.text import one_line

FORMS = "all, error, tool:NAME, model:NAME or text:REGEX"


@dataclass(frozen=True)
class Breakpoint:
    kind: str
    value: str = ""

    @classmethod
    def parse(cls, when: str) -> Breakpoint:
        kind, colon, value = when.lstrip().partition(":")
        kind = kind.strip().lower()
        value = value if kind == "text" else value.strip()
        if not (
            value if kind in ("tool", "model", "text") else kind in ("all", "error") and not colon
        ):
            raise UsageError(f"{one_line(when)!r} is not a breakpoint. Write {FORMS}.")
        if kind == "text":
            try:
                user_pattern(value)
            except ValueError as error:
                problem = f"{one_line(value)!r} is not a regular expression: {error}."
                raise UsageError(problem) from None
        return cls(kind, value)

    def __str__(self) -> str:
        return f"{self.kind}:{self.value}" if self.value else self.kind

    @property
    def is_on_replies(self) -> bool:
        return self.kind in ("tool", "error")

    def holds_request(self, model: str, request: ChatRequest) -> bool:
        if self.kind == "text":
            return any(map(user_pattern(self.value).is_found_in, _texts(request)))
        return self.kind == "all" or (self.kind == "model" and self._names(model))

    def holds_reply(self, outcome: ChatResponse | Failure) -> bool:
        if isinstance(outcome, Failure):
            return self.kind == "error"
        return self.kind == "tool" and any(self._names(c.name) for c in outcome.message.tool_calls)

    def _names(self, name: str) -> bool:
        return name == self.value or fnmatchcase(name.casefold(), self.value.casefold())


def _texts(request: ChatRequest) -> Iterator[str]:
    for message in request.messages:
        yield message.text
        if isinstance(message, AiMessage):
            yield from (call.arguments for call in message.tool_calls)
