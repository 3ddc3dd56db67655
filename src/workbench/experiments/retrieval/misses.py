"""Where the right passage was lost, for a question that did not get it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from workbench.core.jsondata import JsonObject
from workbench.core.sources import Source
from workbench.core.text import one_line
from workbench.experiments.retrieval.questions import Label, LabelledQuestion, plain
from workbench.project.config.retrieval import RetrievalConfig
from workbench.rag.augmentor import searched
from workbench.rag.explanation import Candidate, Explanation
from workbench.rag.filters import admission
from workbench.rag.index import DocumentIndex

Loss = Literal[
    "not_indexed",
    "not_in_file",
    "split",
    "filtered",
    "routed",
    "not_found",
    "past_top_k",
    "below_min_score",
]
_DEPTH = 95  # with its near misses, as many as a search for a few sources ranks


@dataclass(frozen=True)
class Miss:
    """`nearest` is the right passage that came closest, and `instead` what the model would get."""

    question: LabelledQuestion
    lost: Loss
    reason: str
    source: str
    nearest: Candidate | None
    instead: tuple[Source, ...]

    def as_json(self) -> JsonObject:
        return {
            "question": self.question.text,
            "source": self.source,
            "lost": self.lost,
            "reason": self.reason,
            "nearest": self.nearest and self.nearest.as_json(),
            "instead": [source.location for source in self.instead],
        }


async def explain_miss(
    question: LabelledQuestion, found: Explanation, index: DocumentIndex, config: RetrievalConfig
) -> Miss:
    """Follow the right passages through the stages, and report the one that got furthest."""
    seen = _right(question, found)
    reachable = []
    if not seen:
        barred = [(label, _barrier(label, found, index, config)) for label in question.labels]
        reachable = [label for label, barrier in barred if barrier is None]
        if not reachable and (barrier := barred[0][1]):
            return Miss(question, *barrier, barred[0][0].source, None, found.sources)
        seen = await _further_down(question, found, index, config)
    if not seen:
        reason = f"It is not among the first {_DEPTH + 5} candidates."
        if config.search == "keyword":
            reason = f"It shares no word with the question, or is not among the first {_DEPTH + 5}."
        return Miss(question, "not_found", reason, reachable[0].source, None, found.sources)
    best = min(seen, key=lambda c: (c.reranked or math.inf, c.merged or math.inf, c.fused or 0))
    return Miss(question, *_ranking_loss(best, config), best.source.source, best, found.sources)


def _right(question: LabelledQuestion, found: Explanation) -> list[Candidate]:
    candidates = (candidate for search in found.searches for candidate in search.candidates)
    return [candidate for candidate in candidates if question.is_answered_by(candidate.source)]


async def _further_down(
    question: LabelledQuestion, found: Explanation, index: DocumentIndex, config: RetrievalConfig
) -> list[Candidate]:
    """Make each search again for more sources. Its query already has a vector."""
    seen = []
    for search in found.searches:
        filter = search.facts.filter if search.facts else None
        deep = index.retriever(top_k=_DEPTH, search=config.search, filter=filter)
        seen += _right(question, Explanation.of(await searched(deep, search.query)))
    return seen


def _barrier(
    label: Label, found: Explanation, index: DocumentIndex, config: RetrievalConfig
) -> tuple[Loss, str] | None:
    """Say what keeps the label's passages out of every search, however they would rank."""
    corpus, name = index.corpus, label.source
    document = corpus.contents().documents.get(name)
    if document is None or not document.passages:
        skipped = corpus.last_listing.skipped if corpus.last_listing else {}
        reasons = (why for at, why in skipped.items() if at in (name, name[: len(at) - 1] + "/"))
        reason = (document and document.problem) or next(reasons, "It is not among the documents.")
        return "not_indexed", f"The file is not indexed. {reason}"
    ids = corpus.store.passage_ids(name)
    stored = corpus.store.passages(ids)
    passages = [stored[id] for id in ids if id in stored]
    if not any(map(label.fits, passages)):
        return _no_passage(label, passages)

    def admits(filter: JsonObject) -> bool:
        return bool(admission(filter, name, document.metadata, document.problem)[0])

    if not admits(config.filter):
        return "filtered", "The filter keeps the file out."
    if not any(admits(search.facts.filter or {}) for search in found.searches if search.facts):
        return "routed", "The router passed over the file's folder."
    return None


def _no_passage(label: Label, passages: list[Source]) -> tuple[Loss, str]:
    under = [plain(passage.text) for passage in passages if label.heads(passage)]
    if not under:
        return "not_in_file", f"No passage of the file is under {one_line(label.heading, 60)!r}."
    words = one_line(label.contains, 60)
    whole = under[0] + "".join(_after(first, second) for first, second in pairwise(under))
    # A passage may end inside a word, or at a space.
    if plain(label.contains).replace(" ", "") in whole.replace(" ", ""):
        return "split", f"The words {words!r} are cut between two passages."
    return "not_in_file", f"No passage of the file holds {words!r}."


def _after(first: str, second: str) -> str:
    """Return `second` without the words that `chunk_overlap` repeats from the end of `first`."""
    words = second.split()
    for count in range(len(words), 0, -1):
        if first.endswith(" " + " ".join(words[:count])):
            return " ".join(words[count:])
    return second


def _ranking_loss(best: Candidate, config: RetrievalConfig) -> tuple[Loss, str]:
    place = best.reranked or best.merged or best.fused or 0
    if place <= config.top_k and best.fate == "below_min_score":
        return "below_min_score", f"It scored {best.score:g}, below min_score {config.min_score:g}."
    if best.reranked:
        before = best.merged or best.fused
        reason = f"The re-ranker put it at {place}, and the search at {before}."
    elif config.reranker:
        reason = f"It ranked {place}, past the {config.rerank_candidates} that are re-ranked."
    elif best.merged:
        reason = f"It ranked {place} once the searches were merged."
    elif config.search == "fused":
        methods = (("keyword", best.keyword), ("vector", best.vector))
        places = ", ".join(f"{at or 'unplaced'} by {name}" for name, at in methods)
        reason = f"It ranked {place} ({places})."
    else:
        reason = f"It ranked {place}."
    if not config.reranker and (best.source.score or 0) < config.min_score:
        reason += f" Its score, {best.source.score:g}, is also below min_score."
    return "past_top_k", reason
