"""One search of a store: by keyword, by vector, and the two fused into a relevance."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice

from workbench.rag.stores.protocol import Store, Vector
from workbench.rag.words import is_weak

_DEPTH = 100
_KEYWORD_WEIGHT = 0.35
_ANCHORS = 3
_WEAK_WORD_CREDIT = 0.2


@dataclass(frozen=True)
class RankedPassage:
    """A passage that a search came upon. Places count from 1; relevance runs from 0 to 1."""

    id: int
    relevance: float
    keyword_place: int | None
    vector_place: int | None


def rank(
    store: Store,
    passages: int,
    words: Sequence[str] | None,
    vector: tuple[str, Vector] | None,
    within: Collection[str] | None,
    wanted: int,
) -> list[RankedPassage]:
    """Return the candidates, best first. `vector` is an embedder's key and the query's vector.

    Scores are fused, not places, so that a relevance still says whether anything matched well.
    """
    depth = max(_DEPTH, wanted)
    keyword = _keyword_relevance(store, passages, words, depth, within) if words else {}
    cosines = store.nearest(*vector, depth, within, also=keyword) if vector else {}
    weight = 0 if words is None else _KEYWORD_WEIGHT if vector else 1
    keyword_places, vector_places = _places(keyword, depth), _places(cosines, depth)
    candidates = [
        RankedPassage(
            id,
            weight * keyword.get(id, 0) + (1 - weight) * min(max(cosines.get(id, 0), 0), 1),
            keyword_places.get(id),
            vector_places.get(id),
        )
        for id in keyword.keys() | cosines.keys()
    ]
    return sorted(candidates, key=lambda c: (-c.relevance, c.vector_place or depth, c.id))


def _keyword_relevance(
    store: Store, passages: int, words: Sequence[str], depth: int, within: Collection[str] | None
) -> dict[int, float]:
    """Scale BM25, which has no unit, by how much of the query the best passages hold."""
    scores = store.match(words, depth, within)
    if not scores:
        return {}
    anchors = list(islice(_places(scores, depth), _ANCHORS))
    total, held = 0.0, dict.fromkeys(anchors, 0.0)
    for word, count in zip(words, store.count_words(words, anchors), strict=True):
        rarity = math.log(1 + passages / max(count.passages, 1))
        total += rarity
        for id in count.among:
            held[id] += rarity * (_WEAK_WORD_CREDIT if is_weak(word) else 1)
    scale = max(held.values()) / total / scores[anchors[0]] if total else 0
    return {id: score * scale for id, score in scores.items()}


def _places(scores: dict[int, float], depth: int) -> dict[int, int]:
    ordered = sorted(scores, key=lambda id: (-scores[id], id))
    return {id: place for place, id in enumerate(ordered[:depth], 1)}
