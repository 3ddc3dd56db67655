"""Why a retrieval gave what it gave, read back from its steps. It needs no index."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from workbench.core.invocation import Invocation
from workbench.core.jsondata import JsonObject
from workbench.core.notes import MergedNote, RerankedNote, RoutedNote, WarningNote
from workbench.core.payloads import IndexSearch
from workbench.core.sources import Source, cited_numbers
from workbench.core.steps import RetrievalStep, RetrieverStep
from workbench.rag.stages import passage_id

Fate = Literal["cited", "injected", "below_min_score", "past_top_k", "dropped"]


@dataclass(frozen=True)
class Candidate:
    """A passage that one search came upon: its place at each stage, and what became of it."""

    source: Source
    fate: Fate
    number: int | None = None
    """Its number in the prompt."""
    keyword: int | None = None
    vector: int | None = None
    fused: int | None = None
    merged: int | None = None
    reranked: int | None = None
    score: float | None = None
    """The score that the last stage gave it."""

    def as_json(self) -> JsonObject:
        places = {name: value for name, value in vars(self).items() if name != "source"}
        return {**self.source.as_json(), **places}


@dataclass(frozen=True)
class Search:
    """One retriever's answer to one query. `facts` is what a document index says of itself."""

    retriever: str
    query: str
    candidates: list[Candidate]
    facts: IndexSearch | None = None
    error: str | None = None

    def as_json(self) -> JsonObject:
        return {
            "retriever": self.retriever,
            "query": self.query,
            **(self.facts.data() if self.facts else {}),
            "candidates": [candidate.as_json() for candidate in self.candidates],
        }


@dataclass(frozen=True)
class Explanation:
    """`passed_over` names, for each query, the retrievers that the router left out."""

    question: str
    searches: list[Search]
    sources: tuple[Source, ...]
    cited: set[int]
    passed_over: dict[str, list[str]]
    reranker: str | None
    top_k: int | None
    min_score: float | None
    warnings: list[str]

    @classmethod
    def of(cls, retrieval: RetrievalStep, answer: str = "") -> Explanation:
        sources = retrieval.output.sources
        cited = cited_numbers(answer, len(sources))
        later = _LaterStages(retrieval, sources, cited)
        steps = Invocation(retrieval).steps(RetrieverStep)
        searches = [_search(step, later) for step in steps]
        limits = later.reranking or (searches[0].facts if searches else None)
        return cls(
            question=retrieval.input.query,
            searches=searches,
            sources=sources,
            cited=cited,
            passed_over={
                note.query: list(note.passed_over) for note in retrieval.noted(RoutedNote)
            },
            reranker=later.reranking.model if later.reranking else None,
            top_k=limits.top_k if limits else None,
            min_score=limits.min_score if limits else None,
            warnings=[
                note.message for step in (retrieval, *steps) for note in step.noted(WarningNote)
            ],
        )

    @property
    def left_out(self) -> dict[str, str]:
        """The documents that could not be searched, each with the reason."""
        tables = (search.facts.left_out or {} for search in self.searches if search.facts)
        return {name: reason for table in tables for name, reason in table.items()}

    def all_warnings(self) -> list[str]:
        """Return the warnings, and a reason for each document that they only name."""
        reasons = [left_out_warning(name, reason) for name, reason in self.left_out.items()]
        return list(dict.fromkeys([*self.warnings, *reasons]))

    def as_json(self) -> JsonObject:
        return {
            "searches": [search.as_json() for search in self.searches],
            "passed_over": self.passed_over,
            "reranker": self.reranker,
            "warnings": self.warnings,
        }


def left_out_warning(name: str, reason: str) -> str:
    return f"{name} was not searched. {reason}"


class _LaterStages:
    """What the aggregator did with the passages that retrievers returned."""

    def __init__(
        self, retrieval: RetrievalStep, sources: tuple[Source, ...], cited: set[int]
    ) -> None:
        self.reranking = next(iter(retrieval.noted(RerankedNote)), None)
        reranked = self.reranking or RerankedNote()
        self._merged = _places(next(iter(retrieval.noted(MergedNote)), MergedNote()).order)
        self._reranked = _places(reranked.order)
        self._scores = dict(zip(reranked.order, reranked.scores, strict=False))
        self._numbers = _places([passage_id(source) for source in sources])
        self._cited = cited

    def follow(self, source: Source, places: dict[str, Any]) -> Candidate:
        id = passage_id(source)
        number = self._numbers.get(id)
        score = self._scores.get(id) if self.reranking else source.score
        fate: Fate = "dropped"
        if number:
            fate = "cited" if number in self._cited else "injected"
        elif id in self._reranked:
            fate = _missed(score, self.reranking)
        elif id in self._merged:
            fate = "past_top_k"
        merged, reranked = self._merged.get(id), self._reranked.get(id)
        return Candidate(
            source, fate, number, **places, merged=merged, reranked=reranked, score=score
        )


def _search(step: RetrieverStep, later: _LaterStages) -> Search:
    candidates = sorted(_candidates(step, later), key=lambda c: c.reranked or float("inf"))
    error = step.error.message if step.error else None
    return Search(step.name, step.input.query, candidates, step.output.search, error)


def _candidates(step: RetrieverStep, later: _LaterStages) -> Iterator[Candidate]:
    returned = iter(step.output.sources or ())
    for row in step.output.candidates:
        places: dict[str, Any] = {"keyword": row.keyword, "vector": row.vector, "fused": row.place}
        if source := row.missed:
            # A fused score is not on the scale of the re-ranker's, which stand beside it.
            score = None if later.reranking else source.score
            fate = _missed(source.score, step.output.search)
            yield Candidate(source, fate, **places, score=score)
        elif kept := next(returned, None):
            yield later.follow(kept, places)
    for place, source in enumerate(returned, 1):  # those of a retriever that explains nothing
        yield later.follow(source, {"fused": place})


def _missed(score: float | None, limits: IndexSearch | RerankedNote | None) -> Fate:
    too_low = limits is not None and (score or 0) < (limits.min_score or 0)
    return "below_min_score" if too_low else "past_top_k"


def _places(ids: Sequence[str]) -> dict[str, int]:
    return {id: place for place, id in enumerate(ids, 1)}
