"""What each kind of model must offer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from workbench.core.chat import ChatRequest, ChatResponse, ChatSettings, Usage
from workbench.core.chat import ChatSink as ChatSink


class _NoSink:
    def text(self, piece: str) -> None: ...

    def reasoning(self, piece: str) -> None: ...


NO_SINK: ChatSink = _NoSink()
"""For an answer that nobody watches arrive."""


_NO_SETTINGS = ChatSettings()


class ChatModel(Protocol):
    """What a chat model must implement. A `settings` attribute, if any, holds its defaults."""

    @property
    def name(self) -> str:
        """The model's name in traces."""

    async def chat(self, request: ChatRequest, sink: ChatSink) -> ChatResponse:
        """Answer `request`, giving `sink` the pieces as they come. Raise ModelError on failure."""


def default_settings(model: ChatModel) -> ChatSettings:
    return getattr(model, "settings", None) or _NO_SETTINGS


@dataclass(frozen=True)
class Embeddings:
    """One vector for each text."""

    vectors: Sequence[Sequence[float]]
    usage: Usage | None = None
    cost: float | None = None


class EmbeddingModel(Protocol):
    """Turns texts into vectors."""

    @property
    def name(self) -> str: ...

    async def embed(self, texts: Sequence[str]) -> Embeddings: ...


@dataclass(frozen=True)
class Scores:
    """One score for each text. Higher is more relevant."""

    scores: Sequence[float]
    usage: Usage | None = None
    cost: float | None = None


class ScoringModel(Protocol):
    """Scores how well texts answer a query."""

    @property
    def name(self) -> str: ...

    async def score(self, query: str, texts: Sequence[str]) -> Scores: ...


@dataclass(frozen=True)
class Moderation:
    """Whether any of the texts is harmful, and in which ways."""

    flagged: bool
    categories: tuple[str, ...] = ()


class ModerationModel(Protocol):
    """Flags harmful texts."""

    @property
    def name(self) -> str: ...

    async def moderate(self, texts: Sequence[str]) -> Moderation: ...
