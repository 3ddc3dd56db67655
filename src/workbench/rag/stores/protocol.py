"""What an index asks of its store. Every method blocks, and may be called from any thread."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import NamedTuple, Protocol

from workbench.core.jsondata import JsonObject
from workbench.core.sources import Source
from workbench.rag.documents.chunking import Chunk
from workbench.rag.words import words_of

Vector = Sequence[float]


@dataclass(frozen=True)
class StoredDocument:
    """A file as it was indexed. `version` covers its content and the chunk settings.

    With no passages, `problem` says why it was not read; with some, why its metadata was not.
    """

    version: str
    passages: int = 0
    metadata: JsonObject = field(default_factory=dict)
    problem: str | None = None


class WordCount(NamedTuple):
    """How many passages have a word, and which of the ones asked about."""

    passages: int
    among: frozenset[int]


class Store(Protocol):
    """Passages by document, and vectors by embedder and `Chunk.key`.

    A passage's id is never used again. `within` narrows a search to the documents it names.
    """

    def revision(self) -> int:
        """Return a number that changes with every write, by any process."""

    def documents(self) -> dict[str, StoredDocument]: ...

    def put(self, name: str, document: StoredDocument, chunks: Sequence[Chunk]) -> None:
        """Replace a document and all of its passages, in one transaction."""

    def remove(self, name: str) -> None: ...

    def drop_unused_vectors(self) -> None: ...

    def drop_vectors(self, embedder: str) -> None: ...

    def unembedded(self, embedder: str) -> list[int]:
        """Return the ids of the passages that have no vector."""

    def put_vectors(self, embedder: str, vectors: Mapping[str, Vector]) -> None:
        """Keep vectors of unit length, by their passages' keys."""

    def vectors(self, embedder: str, keys: Collection[str]) -> dict[str, Vector]:
        """Return the vectors that it has of these keys."""

    def dimensions(self, embedder: str) -> int | None:
        """Return the length of the embedder's vectors, if it has any."""

    def match(
        self, words: Sequence[str], limit: int, within: Collection[str] | None
    ) -> dict[int, float]:
        """Return the best passages that have any of `words`, with their BM25 scores."""

    def count_words(self, words: Sequence[str], among: Collection[int]) -> list[WordCount]: ...

    def nearest(
        self,
        embedder: str,
        vector: Vector,
        limit: int,
        within: Collection[str] | None,
        also: Collection[int] = (),
    ) -> dict[int, float]:
        """Return the cosines of the nearest passages, and `also` of those given."""

    def passages(self, ids: Collection[int]) -> dict[int, Source]:
        """Return those of the passages that still exist."""

    def passage_ids(self, document: str) -> list[int]:
        """Return a document's passages, in their order."""

    def close(self) -> None: ...


def searchable(name: str, chunk: Chunk) -> tuple[list[str], list[str]]:
    """Return the words of a passage's title, which includes its file's name, and of its text."""
    stem = PurePosixPath(name).name.partition(".")[0]
    title = dict.fromkeys(words_of(f"{stem} {chunk.heading or ''}"))
    return list(title), words_of(chunk.text)
