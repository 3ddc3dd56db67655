"""The five stages, run in order: transform, route, retrieve, aggregate, inject."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

from workbench.core import gate
from workbench.core.concurrency import all_of, call_user
from workbench.core.context import DEFAULT_MEMORY_ID
from workbench.core.errors import DeclarationError
from workbench.core.jsondata import to_json
from workbench.core.messages import Message, UserMessage
from workbench.core.notes import RoutedNote
from workbench.core.payloads import RetrievalInput, RetrievalOutput, RetrieverInput, RetrieverOutput
from workbench.core.sources import Augmented, Augmentor, Source
from workbench.core.steps import RetrievalStep, StepTree
from workbench.rag.aggregation import RankFusion
from workbench.rag.injection import NumberedSources
from workbench.rag.stages import (
    Aggregator,
    ExplainedSources,
    Injector,
    Query,
    QueryTransformer,
    Retriever,
    RetrieverFunction,
    Router,
    retriever_name,
)


class RetrievalAugmentor:
    """Adds sources to a user's message. Several transformers apply one after the other.

    By default the message is the query, every retriever gets it, their rankings are fused, and
    the sources follow the message, numbered.
    """

    def __init__(
        self,
        *retrievers: Retriever | RetrieverFunction,
        transformer: QueryTransformer | Sequence[QueryTransformer] = (),
        router: Router | None = None,
        aggregator: Aggregator | None = None,
        injector: Injector | None = None,
    ) -> None:
        if not retrievers:
            raise DeclarationError("A RetrievalAugmentor needs at least one retriever.")
        self.retrievers = tuple(map(_as_retriever, retrievers))
        self._transformers = (transformer,) if callable(transformer) else tuple(transformer)
        self._router = router
        self._aggregator = aggregator or RankFusion()
        self._injector = injector or NumberedSources()

    async def augment(self, message: UserMessage, history: Sequence[Message] = ()) -> Augmented:
        """Retrieve sources for `message`, and return it with them added."""
        if not message.text.strip():
            return Augmented(message)
        context = gate.current_context()
        memory_id = context.memory_id if context else DEFAULT_MEMORY_ID
        asked = Query(message.text, tuple(history), memory_id)
        queries = await self._transform(asked)
        routes = await all_of(map(self._route, queries))
        searches = [(q, r) for q, chosen in zip(queries, routes, strict=True) for r in chosen]
        # Fingerprints first, so that the steps start in the same order on every run.
        fingerprints = await all_of(_fingerprint(*search) for search in searches)
        rankings = await all_of(
            _retrieve(query, retriever, fingerprint)
            for (query, retriever), fingerprint in zip(searches, fingerprints, strict=True)
        )
        sources = tuple(await call_user(self._aggregator, (queries or [asked])[0], rankings))
        if not sources:
            return Augmented(message)
        return Augmented(await call_user(self._injector, message, sources), sources)

    async def _transform(self, asked: Query) -> list[Query]:
        queries = [asked]
        for transformer in self._transformers:
            made = await all_of(call_user(transformer, query) for query in queries)
            queries = [
                replace(asked, text=query) if isinstance(query, str) else query
                for group in made
                for query in ([group] if isinstance(group, str | Query) else group)
            ]
        return queries

    async def _route(self, query: Query) -> Sequence[Retriever]:
        if self._router is None:
            return self.retrievers
        chosen = tuple(await call_user(self._router, query, self.retrievers))
        gate.note(
            RoutedNote(
                query.text,
                tuple(map(retriever_name, chosen)),
                tuple(retriever_name(r) for r in self.retrievers if r not in chosen),
            )
        )
        return chosen


def as_augmentor(retrieval: Augmentor | Retriever | RetrieverFunction) -> Augmentor:
    """Return an augmentor as it is, and put a retriever among the default stages."""
    return retrieval if isinstance(retrieval, Augmentor) else RetrievalAugmentor(retrieval)


async def searched(retrieval: Augmentor | Retriever, question: str) -> RetrievalStep:
    """Run retrieval as a turn does, and return its step."""
    tree = StepTree()
    with gate.listening(tree.add), gate.span(RetrievalInput(question)) as step:
        augmented = await as_augmentor(retrieval).augment(UserMessage(question), ())
        step.output = RetrievalOutput(augmented.sources)
    return cast(RetrievalStep, tree.roots[0])


class _FunctionRetriever:
    """A function from the query's text to sources. Its docstring describes it to a router."""

    def __init__(self, function: RetrieverFunction) -> None:
        self._function = function
        self.name = getattr(function, "__name__", type(function).__name__).strip("<>")
        self.description = inspect.getdoc(function) or ""

    async def retrieve(self, query: Query) -> Sequence[Source]:
        found: Sequence[Source] = await call_user(self._function, query.text)
        return found


def _as_retriever(given: Retriever | RetrieverFunction) -> Retriever:
    if isinstance(given, Retriever):
        return given
    if callable(given):
        return _FunctionRetriever(given)
    raise DeclarationError(
        f"A {type(given).__name__} is not a retriever. Give `DocumentIndex(...).retriever()`, a "
        "function from a text to sources, or an object with a `retrieve(query)` method."
    )


async def _fingerprint(query: Query, retriever: Retriever) -> object:
    method = getattr(retriever, "fingerprint", None)
    return to_json(await call_user(method, query) if callable(method) else method)


async def _retrieve(query: Query, retriever: Retriever, fingerprint: object) -> Sequence[Source]:
    name = retriever_name(retriever)

    async def search(step: gate.OpenStep) -> RetrieverOutput:
        found = await call_user(retriever.retrieve, query)
        items = [found] if isinstance(found, str | Source | Mapping) else found or ()
        sources = tuple(_as_source(item, name) for item in items)
        if isinstance(found, ExplainedSources):
            return RetrieverOutput(sources, found.search, found.candidates)
        return RetrieverOutput(sources)

    return (await gate.perform(RetrieverInput(query.text, fingerprint), search, name)).sources or ()


def _as_source(item: object, retriever: str) -> Source:
    if isinstance(item, str):
        return Source(item)
    if isinstance(item, Source):
        score = None if item.score is None else float(item.score)
        return replace(item, score=score, metadata=to_json(dict(item.metadata)))
    raise DeclarationError(
        f"The retriever {retriever} returned a {type(item).__name__}. Return Source objects or "
        "strings."
    )
