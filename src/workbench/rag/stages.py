"""What each of the five stages of retrieval takes and gives. Functions may be sync or async."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias, TypeVar, runtime_checkable

from workbench.core.context import DEFAULT_MEMORY_ID
from workbench.core.jsondata import digest
from workbench.core.messages import Message, UserMessage
from workbench.core.payloads import IndexSearch, Ranking
from workbench.core.sources import Source

T = TypeVar("T")
_Made: TypeAlias = T | Awaitable[T]


@dataclass(frozen=True)
class Query:
    """What to search for, with the conversation before it and whose it is."""

    text: str
    history: tuple[Message, ...] = ()
    memory_id: Hashable = DEFAULT_MEMORY_ID


@runtime_checkable
class Retriever(Protocol):
    """Finds sources, best first.

    It may also have a `name`, a `description` for a router to read, and a method
    `fingerprint(query)` whose value changes whenever the answer might: a rerun reuses the recorded
    sources only while that stays the same.
    """

    def retrieve(self, query: Query) -> _Made[Sequence[Source]]:
        """Return the sources for `query`. It may be sync or async."""


RetrieverFunction: TypeAlias = Callable[[str], _Made[Sequence[Source | str]]]
QueryTransformer: TypeAlias = Callable[[Query], _Made[Sequence[Query | str]]]
Router: TypeAlias = Callable[[Query, Sequence[Retriever]], _Made[Sequence[Retriever]]]
Aggregator: TypeAlias = Callable[[Query, Sequence[Sequence[Source]]], _Made[Sequence[Source]]]
Injector: TypeAlias = Callable[[UserMessage, Sequence[Source]], _Made[UserMessage]]


class ExplainedSources(list[Source]):
    """A retriever's sources, with what its step's output says of how it chose them."""

    def __init__(
        self, sources: Iterable[Source], search: IndexSearch, candidates: Iterable[Ranking]
    ) -> None:
        super().__init__(sources)
        self.search, self.candidates = search, tuple(candidates)


def retriever_name(retriever: Retriever) -> str:
    return str(getattr(retriever, "name", "") or type(retriever).__name__)


def retriever_topic(retriever: Retriever) -> str:
    """Return what a router is told of it: its description, or else its name."""
    return str(getattr(retriever, "description", "") or retriever_name(retriever))


def passage_id(source: Source) -> str:
    """Return a short name that a passage keeps from stage to stage, whatever its score."""
    return digest([source.source, source.line, source.page, source.text])[:10]
