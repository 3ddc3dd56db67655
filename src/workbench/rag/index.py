"""An index that follows its folders."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from workbench.core import forks, gate
from workbench.core.concurrency import in_thread
from workbench.core.errors import ConfigError, WorkbenchError
from workbench.core.events import Listener
from workbench.models.encoders import local_embedder
from workbench.models.protocols import EmbeddingModel
from workbench.rag.corpus import Corpus, IndexReport
from workbench.rag.documents.folders import Folders
from workbench.rag.filters import Filter, FilterProvider
from workbench.rag.limits import DEFAULT_CHUNK_SIZE, check_chunking
from workbench.rag.retriever import IndexRetriever, SearchMode
from workbench.rag.stores.factory import open_store


class DocumentIndex:
    """The passages of some files and folders. Every search first takes in what has changed.

    `store` is an SQLite file or a `postgresql://` address; left out, the index lives in memory.
    Either holds many collections, and each `collection` is for one set of files.
    Sources are named relative to `root`. With `embedder=None`, search is by keyword alone.
    """

    def __init__(
        self,
        *paths: str | os.PathLike[str],
        store: str | os.PathLike[str] | None = None,
        collection: str = "default",
        embedder: EmbeddingModel | Literal["local"] | None = "local",
        root: str | os.PathLike[str] = ".",
        exclude: Sequence[str] = (),
        chunk_size: int = DEFAULT_CHUNK_SIZE,
        chunk_overlap: int = 0,
        _former_collection: str | None = None,
    ) -> None:
        if not paths:
            raise ConfigError("A DocumentIndex needs at least one file or folder.")
        check_chunking(chunk_size, chunk_overlap)
        exclude = [exclude] if isinstance(exclude, str) else exclude
        folders = Folders([*map(Path, paths)], Path(os.path.abspath(root)), exclude)
        opened = open_store(store, collection, _former_collection)
        self._corpus = Corpus(folders, opened, _embedder(embedder), chunk_size, chunk_overlap)
        self._forget_threads()
        forks.reset_in_child(self._forget_threads)

    def _forget_threads(self) -> None:
        self._closed = threading.Event()

    @property
    def corpus(self) -> Corpus:
        return self._corpus

    def retriever(
        self,
        *,
        top_k: int = 3,
        min_score: float = 0.0,
        search: SearchMode | None = None,
        filter: Filter | FilterProvider | None = None,
        name: str = "documents",
        description: str = "",
    ) -> IndexRetriever:
        """Return a retriever of the best `top_k` passages that score at least `min_score`.

        Left out, `search` is "fused", or by keyword for an index with no embedder.
        """
        return IndexRetriever(self._corpus, top_k, min_score, search, filter, name, description)

    async def update(self, *, embed: bool = True) -> IndexReport:
        """Take in new, changed and deleted files, then embed. An interrupt loses no work done."""
        report = await self._corpus.refresh()
        if not (embed and self._corpus.embedding and report.unembedded):
            return report
        embedded = await self._corpus.embedding.fill()
        if (await in_thread(self._corpus.contents)).unembedded:  # the model's old vectors went
            embedded += await self._corpus.embedding.fill()
        contents = await in_thread(self._corpus.contents)
        return replace(report, embedded=embedded, unembedded=contents.unembedded)

    def update_in_background(self, on_progress: Listener | None = None) -> None:
        """Start an update and return at once. A search finishes what is left of it.

        Much work on a paid server is not started: `update` does it, or a search that has asked.
        """
        listeners = (on_progress,) if on_progress else ()
        embedding = self._corpus.embedding

        def work() -> None:
            # The first search meets the same error, and has a caller to raise it to.
            with gate.detached(*listeners), contextlib.suppress(WorkbenchError):
                if self._corpus.take_in(None, self._closed).unembedded and embedding:
                    embedding.fill_in_background(listeners)

        threading.Thread(target=work, name="indexing", daemon=True).start()

    def close(self) -> None:
        """End the background work, and close the store."""
        self._closed.set()
        if self._corpus.embedding:
            self._corpus.embedding.stop()
        self._corpus.store.close()


def _embedder(given: EmbeddingModel | str | None) -> EmbeddingModel | None:
    if not isinstance(given, str):
        return given
    if given != "local":
        raise ConfigError(f'The embedder is "local", None or a model: embedding_model({given!r}).')
    return local_embedder()
