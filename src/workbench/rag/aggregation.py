"""Aggregators: from several rankings to the sources that the model gets."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from workbench.core import gate
from workbench.core.errors import ConfigError, ModelError
from workbench.core.notes import MergedNote, RerankedNote
from workbench.core.sources import Source
from workbench.models.calls import call_scoring
from workbench.models.encoders.scorer import CrossEncoder
from workbench.models.protocols import ScoringModel
from workbench.rag.documents.chunking import model_text
from workbench.rag.limits import check_selection
from workbench.rag.stages import Query, passage_id

_DAMPING = 60


@dataclass(frozen=True)
class RankFusion:
    """Orders sources by the sum of 1/(60 + rank), and keeps `top_k` of them, or all."""

    top_k: int | None = None

    def __post_init__(self) -> None:
        check_selection(self.top_k)

    async def __call__(self, query: Query, rankings: Sequence[Sequence[Source]]) -> list[Source]:
        merged = _fuse(rankings)
        if len(rankings) > 1:
            gate.note(MergedNote(order=tuple(map(passage_id, merged)), top_k=self.top_k))
        return merged[: self.top_k]


@dataclass(frozen=True)
class Reranker:
    """Fuses the rankings, then has a scoring model order the first `candidates`, or all.

    A source's score becomes the model's, from 0 to 1.
    """

    model: ScoringModel
    top_k: int = 3
    min_score: float = 0.0
    candidates: int | None = None

    def __post_init__(self) -> None:
        check_selection(self.top_k, self.min_score)

    async def __call__(self, query: Query, rankings: Sequence[Sequence[Source]]) -> list[Source]:
        merged = await RankFusion(self.candidates)(query, rankings)
        if not merged:
            return []
        texts = [model_text(source.heading, source.text) for source in merged]
        scores = await self._scores(query.text, texts)
        if len(scores) != len(texts):
            message = f"{self.model.name} gave {len(scores)} scores for {len(texts)} passages."
            raise ModelError(message, code="bad_reply")
        if any(map(math.isnan, scores)):
            message = f"{self.model.name} gave a score that is not a number."
            raise ModelError(message, code="bad_reply")
        if getattr(self.model, "gives_logits", False) or not all(0 <= s <= 1 for s in scores):
            scores = [(1 + math.tanh(logit / 2)) / 2 for logit in scores]
        ranked = sorted(zip(scores, merged, strict=True), key=lambda pair: -pair[0])
        sources = [replace(source, score=round(score, 4)) for score, source in ranked]
        gate.note(
            RerankedNote(
                model=self.model.name,
                order=tuple(map(passage_id, sources)),
                scores=tuple(source.score for source in sources),
                top_k=self.top_k,
                min_score=self.min_score,
            )
        )
        return [source for source in sources if (source.score or 0) >= self.min_score][: self.top_k]

    async def _scores(self, query: str, texts: list[str]) -> Sequence[float]:
        try:
            return await call_scoring(self.model, query, texts)
        except ModelError as error:
            if error.code != "not_recorded":
                raise
            if not isinstance(self.model, CrossEncoder):
                raise ConfigError(
                    f"The search cannot be checked: {self.model.name} has other passages to "
                    "re-rank, and a check calls no server. Record the turn again.",
                    code="not_indexed",
                ) from None
        with gate.detached():  # it runs in this process
            return (await self.model.score(query, texts)).scores


def _fuse(rankings: Sequence[Sequence[Source]]) -> list[Source]:
    """A passage that several rankings hold keeps its best score, which also settles ties."""
    sums: dict[str, float] = {}
    best: dict[str, Source] = {}
    for ranking in rankings:
        for rank, (id, source) in enumerate({passage_id(s): s for s in ranking}.items(), 1):
            sums[id] = sums.get(id, 0) + 1 / (_DAMPING + rank)
            if id not in best or (source.score or 0) > (best[id].score or 0):
                best[id] = source
    return [best[id] for id in sorted(sums, key=lambda id: (-sums[id], -(best[id].score or 0)))]
