"""Why a retrieval gave what it gave, read back from its steps. It needs no index.

A trace may be a stranger's, so whatever has the wrong shape is passed over.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from workbench.core.jsondata import JsonObject
from workbench.core.sources import Source, cited_numbers
from workbench.core.steps import Step
from workbench.rag.stages import passage_id

T = TypeVar("T")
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
    facts: JsonObject = field(default_factory=dict)
    error: str | None = None

    def as_json(self) -> JsonObject:
        return {
            "retriever": self.retriever,
            "query": self.query,
            **self.facts,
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
    def of(cls, retrieval: Step, answer: str = "") -> Explanation:
        sources = tuple(retrieval.output.get("sources", ()))
        cited = cited_numbers(answer, len(sources))
        later = _LaterStages(retrieval, sources, cited)
        steps = [step for step in retrieval.walk(nested=False) if step.kind == "retriever"]
        searches = [_search(step, later) for step in steps]
        limits = later.reranking or (searches[0].facts if searches else {})
        return cls(
            question=str(retrieval.input.get("query", "")),
            searches=searches,
            sources=sources,
            cited=cited,
            passed_over={
                str(note.get("query")): _each(note.get("passed_over"), str)
                for note in retrieval.noted("routed")
            },
            reranker=_typed(later.reranking.get("model"), str),
            top_k=_typed(limits.get("top_k"), int),
            min_score=_score(limits.get("min_score")),
            warnings=[
                str(note.get("message"))
                for step in (retrieval, *steps)
                for note in step.noted("warning")
            ],
        )

    @property
    def left_out(self) -> dict[str, str]:
        """The documents that could not be searched, each with the reason."""
        tables = (_typed(search.facts.get("left_out"), dict) or {} for search in self.searches)
        return {str(name): str(reason) for table in tables for name, reason in table.items()}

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

    def __init__(self, retrieval: Step, sources: tuple[Source, ...], cited: set[int]) -> None:
        self.reranking: Mapping[str, Any] = next(iter(retrieval.noted("reranked")), {})
        merging: Mapping[str, Any] = next(iter(retrieval.noted("merged")), {})
        self._merged = _places(_each(merging.get("order"), str))
        self._reranked = _places(_each(self.reranking.get("order"), str))
        scores = map(_score, _each(self.reranking.get("scores"), object))
        self._scores = dict(zip(self._reranked, scores, strict=False))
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


def _search(step: Step, later: _LaterStages) -> Search:
    facts = _typed(step.output.get("search"), dict) or {}
    candidates = sorted(_candidates(step, facts, later), key=lambda c: c.reranked or float("inf"))
    error = step.error.message if step.error else None
    return Search(step.name, str(step.input.get("query", "")), candidates, facts, error)


def _candidates(step: Step, facts: JsonObject, later: _LaterStages) -> Iterator[Candidate]:
    returned = iter(step.output.get("sources", ()))
    for row in _each(step.output.get("candidates"), dict):
        places: dict[str, Any] = {
            "keyword": _typed(row.get("keyword"), int),
            "vector": _typed(row.get("vector"), int),
            "fused": _typed(row.get("place"), int),
        }
        if missed := _typed(row.get("missed"), dict):
            source = _near_miss(missed)
            # A fused score is not on the scale of the re-ranker's, which stand beside it.
            score = None if later.reranking else source.score
            yield Candidate(source, _missed(source.score, facts), **places, score=score)
        elif kept := next(returned, None):
            yield later.follow(kept, places)
    for place, source in enumerate(returned, 1):  # those of a retriever that explains nothing
        yield later.follow(source, {"fused": place})


def _near_miss(data: JsonObject) -> Source:
    return Source(
        str(data.get("text", "")),
        str(data.get("source", "")),
        _score(data.get("score")),
        _typed(data.get("line"), int),
        _typed(data.get("page"), int),
        _typed(data.get("heading"), str),
    )


def _missed(score: float | None, limits: Mapping[str, Any]) -> Fate:
    too_low = (score or 0) < (_score(limits.get("min_score")) or 0)
    return "below_min_score" if too_low else "past_top_k"


def _places(ids: list[str]) -> dict[str, int]:
    return {id: place for place, id in enumerate(ids, 1)}


def _typed(value: object, kind: type[T]) -> T | None:
    return value if isinstance(value, kind) else None


def _score(value: object) -> float | None:
    return float(value) if isinstance(value, int | float) and 0 <= value <= 1 else None


def _each(values: object, kind: type[T]) -> list[T]:
    return [value for value in _typed(values, list) or () if isinstance(value, kind)]
