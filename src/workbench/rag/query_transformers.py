"""Query transformers that ask a chat model."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from workbench.core.chat import ChatRequest, ChatSettings
from workbench.core.errors import ConfigError, OutputError
from workbench.core.messages import AiMessage, UserMessage
from workbench.core.text import caseless, one_line
from workbench.models.calls import call_chat
from workbench.models.protocols import ChatModel
from workbench.rag.stages import Query

_RECENT_MESSAGES = 8
_LONGEST_MESSAGE = 1000
_LIST_MARK = re.compile(r"^\s*(?:[-*•]|\d{1,2}[.)])\s+")


@dataclass(frozen=True)
class CompressQuery:
    """Rewrites a follow-up, such as "and for teams?", so that it stands without the history."""

    model: ChatModel

    async def __call__(self, query: Query) -> list[Query]:
        said = [
            f"{message.role}: {text[:_LONGEST_MESSAGE]}"
            for message in query.history
            if isinstance(message, UserMessage | AiMessage) and (text := _own_words(message))
        ]
        if not said:
            return [query]
        conversation = "\n".join(said[-_RECENT_MESSAGES:])
        prompt = (
            f"Conversation:\n{conversation}\n\nNew question: {query.text}\n\n"
            "Rewrite the new question as one search query that can be understood without the "
            "conversation. Write only the query."
        )
        return [replace(query, text=_lines(await ask(self.model, prompt, "compress"))[0])]


@dataclass(frozen=True)
class ExpandQuery:
    """Searches for `count` other wordings too. The query itself stays, as the first."""

    model: ChatModel
    count: int = 3

    def __post_init__(self) -> None:
        if self.count < 1:
            raise ConfigError(f"ExpandQuery's count must be at least 1, not {self.count}.")

    async def __call__(self, query: Query) -> list[Query]:
        prompt = (
            f"Search query: {query.text}\n\n"
            f"Write {self.count} different versions of this query, with other words but the same "
            "meaning. Write one on each line, and nothing else."
        )
        wordings = {caseless(query.text): query.text}
        for line in _lines(await ask(self.model, prompt, "expand")):
            wordings.setdefault(caseless(line), line)
        return [replace(query, text=text) for text in wordings.values()][: self.count + 1]


async def ask(model: ChatModel, prompt: str, purpose: str) -> str:
    request = ChatRequest((UserMessage(prompt),), settings=ChatSettings(temperature=0))
    return (await call_chat(model, request, purpose=purpose)).message.text.strip()


def _lines(answer: str) -> list[str]:
    """Return the answer's lines, without bullets, quotes, fences or an introduction."""
    lines = (line for line in answer.splitlines() if not line.startswith("```"))
    bare = (_LIST_MARK.sub("", line).strip().strip('"“”') for line in lines)
    if queries := [line for line in bare if line and not line.endswith(":")]:
        return queries
    raise OutputError(
        f"The model that rewrites the query gave no query: {one_line(answer)!r}. Give it a more "
        "capable model (query_model), or do without rewriting.",
        code="no_query",
        text=answer,
    )


def _own_words(message: UserMessage | AiMessage) -> str:
    return message.own_words if isinstance(message, UserMessage) else message.text
