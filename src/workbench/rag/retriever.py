"""The retriever of a document index."""

from __future__ import annotations

import asyncio
import random
import weakref
from dataclasses import replace
from itertools import islice
from typing import Literal, TypeAlias, get_args

import msgspec

from workbench.core import gate
from workbench.core.concurrency import call_user, in_thread
from workbench.core.errors import ConfigError, FileError, ModelError, suggest
from workbench.core.jsondata import JsonObject, digest
from workbench.core.notes import WarningNote
from workbench.core.payloads import IndexSearch, Ranking, RetrieverInput
from workbench.core.sources import Source
from workbench.core.text import one_line
from workbench.models.calls import call_embedding
from workbench.rag.corpus import Contents, Corpus, IndexReport, unread_pages
from workbench.rag.documents.folders import FileListing, is_missed
from workbench.rag.embedding import Embedding
from workbench.rag.explanation import left_out_warning
from workbench.rag.filters import Filter, FilterProvider, admission, checked_filter
from workbench.rag.keyword_choice import unless_keywords_are_chosen
from workbench.rag.limits import check_selection
from workbench.rag.ranking import RankedPassage, rank
from workbench.rag.stages import ExplainedSources, Query
from workbench.rag.stores.protocol import Vector
from workbench.rag.words import query_words

SearchMode: TypeAlias = Literal["fused", "keyword", "vector"]

_NEAR_MISSES = 5
_LEADERS = 2  # each method's best are explained too, however far down the fusion put them
_SKIPPED_SHOWN = 5
_EXPLAINED_LEFT_OUT = 3
_MOST_LEFT_OUT = 100
_TRIES = 8
_PAUSE_SECONDS = 0.05
_LONGEST_QUERY = 4000

_pauses = random.SystemRandom()
_warned: weakref.WeakKeyDictionary[gate.OpenStep, set[str]] = weakref.WeakKeyDictionary()


class IndexRetriever:
    """Searches a `DocumentIndex`, which makes it. Scores are relevances from 0 to 1."""

    def __init__(
        self,
        corpus: Corpus,
        top_k: int,
        min_score: float,
        search: SearchMode | None,
        filter: Filter | FilterProvider | None,
        name: str,
        description: str,
    ) -> None:
        check_selection(top_k, min_score)
        if search is not None and search not in (modes := get_args(SearchMode)):
            raise ConfigError(f"There is no search {search!r}. {suggest(search, modes)}")
        if search in ("fused", "vector") and corpus.embedding is None:
            raise ConfigError(f'search = "{search}" needs an embedder.')
        self.name = name
        self.description = description
        self._corpus = corpus
        self._embedding = None if search == "keyword" else corpus.embedding
        self._top_k, self._min_score, self._search = top_k, min_score, search or "fused"
        filter = {} if filter is None else filter
        self._filter = filter if callable(filter) else checked_filter(filter)

    async def fingerprint(self, query: Query) -> str:
        """Hash the documents and settings. This needs no model, and does not open the store."""
        return self._fingerprint(await in_thread(self._corpus.scan), await self._filter_for(query))

    async def retrieve(self, query: Query | str) -> list[Source]:
        query = Query(query) if isinstance(query, str) else query
        filter = await self._filter_for(query)
        if self._corpus.embedding:
            self._corpus.embedding.give_way()
        text = query.text[:_LONGEST_QUERY].encode(errors="ignore").decode()
        listing = self._listing_of_this_step(filter)
        embedding, vector = self._embedding if text.strip() else None, None
        for tries in range(_TRIES):
            report = await self._corpus.refresh(None if tries else listing)
            if embedding and report.passages:
                vector = await self._vector_once_embedded(embedding, text, report, vector)
                embedding = embedding if vector else None
            keyed = (embedding.key, vector) if embedding and vector else None
            if (found := await in_thread(self._find, text, keyed, filter, report)) is not None:
                return found
            await asyncio.sleep(_pauses.uniform(0, _PAUSE_SECONDS * tries))
        raise FileError(
            "Another index keeps writing other documents to this collection. Give each set of "
            "documents a `collection` of its own.",
            code="shared_collection",
        )

    async def _filter_for(self, query: Query) -> JsonObject:
        if callable(self._filter):
            return checked_filter(await call_user(self._filter, query))
        return self._filter

    def _fingerprint(self, listing: FileListing, filter: JsonObject) -> str:
        embedding = self._embedding
        embedder = embedding.query_prefix + embedding.key if embedding else None
        settings = [self._top_k, float(self._min_score), self._search, embedder, filter]
        return digest([self._corpus.fingerprint(listing), *settings])

    def _listing_of_this_step(self, filter: JsonObject) -> FileListing | None:
        """Return the files as the current step's fingerprint saw them, to save a second scan."""
        step, listing = gate.current_step(), self._corpus.last_listing
        seen = step.input.fingerprint if step and isinstance(step.input, RetrieverInput) else None
        if listing and seen == self._fingerprint(listing, filter):
            return listing
        return None

    async def _vector_once_embedded(
        self, embedding: Embedding, text: str, report: IndexReport, vector: Vector | None
    ) -> Vector | None:
        """Embed every passage, then the query. None means that the search goes by keyword."""
        try:
            if report.unembedded and not await _embed_passages(embedding):
                return None
            vector = vector or await _query_vector(embedding, text)
            if await in_thread(embedding.drop_if_changed, len(vector)):
                _warn(f"{embedding.model.name} has changed, so its vectors are made anew.")
                if not await _embed_passages(embedding):
                    return None
        except ModelError as error:
            if not gate.is_offline():
                advice = 'search = "keyword" needs no embedder.'
                error.args = (f"Cannot search the documents. {error} {advice}",)
            raise
        return vector

    def _find(
        self, text: str, vector: tuple[str, Vector] | None, filter: JsonObject, report: IndexReport
    ) -> ExplainedSources | None:
        """Return None if another writer came between: its passages must not pass for ours."""
        corpus = self._corpus

        def is_whole(contents: Contents) -> bool:
            return corpus.is_own(contents) and not (vector and contents.unembedded)

        with corpus.lock:
            if not is_whole(before := corpus.contents()):
                return None
            within, left_out = _admitted(filter, before, report)
            found, ids = self._search_store(text, vector, filter, report, before, within)
            after = corpus.contents()
            # An id is never used again, so a passage that is still there was there at `after`.
            if after is not before and not (
                is_whole(after) and len(corpus.store.passages(ids)) == len(ids)
            ):
                return None
            if left_out:
                named = dict(islice(left_out.items(), _MOST_LEFT_OUT))
                found.search = msgspec.structs.replace(found.search, left_out=named)
                _warn_of_left_out(left_out)
        return found

    def _search_store(
        self,
        text: str,
        vector: tuple[str, Vector] | None,
        filter: JsonObject,
        report: IndexReport,
        contents: Contents,
        within: list[str] | None,
    ) -> tuple[ExplainedSources, list[int]]:
        store = self._corpus.store
        words = None if vector and self._search == "vector" else query_words(text)
        ranked = rank(store, contents.passages, words, vector, within, self._top_k + _NEAR_MISSES)
        explained = {
            place: candidate
            for place, candidate in enumerate(ranked, 1)
            if place <= self._top_k + _NEAR_MISSES or _leads(candidate)
        }
        ids = [candidate.id for candidate in explained.values()]
        passages = store.passages(ids)
        sources: list[Source] = []
        rows = []
        for place, candidate in explained.items():
            if (passage := passages.get(candidate.id)) is None:
                continue  # another process replaced its file, and the search is repeated
            source = replace(passage, score=round(candidate.relevance, 4))
            missed = None
            if place <= self._top_k and (source.score or 0) >= self._min_score:
                sources.append(source)
            else:
                missed = replace(source, text=one_line(source.text), metadata={})
            rows.append(Ranking(place, candidate.keyword_place, candidate.vector_place, missed))
        search = IndexSearch(
            method="keyword" if vector is None else self._search,
            words=tuple(words or ()),
            top_k=self._top_k,
            min_score=self._min_score,
            filter=filter or None,
            documents=report.documents if within is None else len(within),
            passages=contents.passages,
            unembedded=contents.unembedded if self._embedding else None,
            skipped=len(report.skipped) or None,
            first_skipped=dict(islice(report.skipped.items(), _SKIPPED_SHOWN)) or None,
        )
        return ExplainedSources(sources, search, rows), ids


async def _query_vector(embedding: Embedding, text: str) -> Vector:
    text = embedding.query_prefix + text
    try:
        return embedding.unit((await call_embedding(embedding.model, [text]))[0])
    except ModelError as error:
        if error.code != "not_recorded":
            raise
        if not embedding.is_local:
            raise ConfigError(
                f"The search cannot be checked: the recording has no vector of its query from "
                f"{embedding.model.name}, and a check calls no server. Record the turn again.",
                code="not_indexed",
            ) from None
    with gate.detached():
        return embedding.unit((await embedding.model.embed([text])).vectors[0])


async def _embed_passages(embedding: Embedding) -> bool:
    """Return False if the search is to go by keyword instead, and say why in the trace."""
    # A passage with no vector may or may not be found, and keywords cannot tell which.
    if gate.is_offline() and not embedding.is_local:
        raise ConfigError(
            "The search cannot be checked: the documents have changed, and "
            f"{embedding.model.name} has yet to embed some passages. A check calls no server. "
            "Run `workbench index` first, or `await index.update()` in Python.",
            code="not_indexed",
        )
    await embedding.agree_to_cost()
    if await unless_keywords_are_chosen(embedding.fill):
        return True
    embedding.resume_background()
    _warn("Searched by keyword only, as chosen with Esc while the passages were being embedded.")
    return False


def _warn_of_left_out(reasons: dict[str, str]) -> None:
    names = list(reasons)
    for name in names[:_EXPLAINED_LEFT_OUT]:
        _warn(left_out_warning(name, reasons[name]))
    if others := names[_EXPLAINED_LEFT_OUT:]:
        listed = ", ".join(others[:_MOST_LEFT_OUT])
        _warn(f"{len(others):,} more not searched (`workbench search` gives the reasons): {listed}")


def _warn(message: str) -> None:
    """Say it once, however many queries and retrievers a retrieval has."""
    if step := gate.current_step():
        retrieval = step.parent if isinstance(step.input, RetrieverInput) and step.parent else step
        said = _warned.setdefault(retrieval, set())
        if message not in said:
            said.add(message)
            step.note(WarningNote(message))


def _leads(candidate: RankedPassage) -> bool:
    places = (candidate.keyword_place, candidate.vector_place)
    return any(place and place <= _LEADERS for place in places)


def _admitted(
    filter: JsonObject, contents: Contents, report: IndexReport
) -> tuple[list[str] | None, dict[str, str]]:
    """Return the documents to search, or None for all, and why others are missing from them."""
    left_out = {}
    for name, reason in report.skipped.items():
        admitted, doubt = admission(filter, name, {}, reason)
        # Which files a folder holds is not known, so no filter rules it out.
        if (admitted or doubt or name.endswith("/")) and is_missed(name, reason):
            left_out[name] = reason
    if not filter:
        return None, left_out | unread_pages(report)
    within = []
    for name, document in contents.documents.items():
        if document.passages:
            admitted, doubt = admission(filter, name, document.metadata, document.problem)
            if admitted:
                within.append(name)
            elif doubt:
                left_out[name] = doubt
    return within, dict(sorted(left_out.items())) | unread_pages(report, set(within))
