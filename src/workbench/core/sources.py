"""Retrieved passages, and what the pipeline asks of retrieval."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from workbench.core.jsondata import Count, JsonObject, Number, without_blanks
from workbench.core.messages import Message, UserMessage

_CITATION = re.compile(r"\[(\d{1,4}(?:\s*,\s*\d{1,4})*)\]")


@dataclass(frozen=True)
class Source:
    """A retrieved passage. `source` names its document; `line` and `page` count from 1."""

    text: str
    source: str = ""
    score: Number | None = None
    line: Count | None = None
    page: Count | None = None
    heading: str | None = None
    metadata: JsonObject = field(default_factory=dict, hash=False)

    @property
    def location(self) -> str:
        """Where it stands, as in `guide.md:12` or `guide.pdf p.3`."""
        if self.page is not None:
            return f"{self.source} p.{self.page}"
        return self.source if self.line is None else f"{self.source}:{self.line}"

    def as_json(self) -> JsonObject:
        always = {"source": self.source, "text": self.text, "score": self.score}
        return always | without_blanks(
            line=self.line, page=self.page, heading=self.heading, metadata=self.metadata
        )


@dataclass(frozen=True)
class Augmented:
    """The user's message with sources added, and those sources in the order of their numbers."""

    message: UserMessage
    sources: tuple[Source, ...] = ()


@runtime_checkable
class Augmentor(Protocol):
    """Adds sources to a user's message."""

    async def augment(self, message: UserMessage, history: Sequence[Message]) -> Augmented:
        """Return `message` with its sources added. `history` has the messages before it."""


def cited_numbers(answer: str, source_count: int) -> set[int]:
    """Return the numbers, from 1, of the sources that `answer` cites as `[1]` or `[1, 2]`."""
    numbers = {int(number) for group in _CITATION.findall(answer) for number in group.split(",")}
    return {number for number in numbers if 1 <= number <= source_count}
