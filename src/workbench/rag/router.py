"""A router that asks a chat model."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from workbench.core import gate
from workbench.core.errors import ConfigError, OutputError
from workbench.core.text import one_line
from workbench.models.protocols import ChatModel
from workbench.rag.query_transformers import ask
from workbench.rag.stages import Query, Retriever, retriever_topic

_FALLBACKS = ("raise", "all", "none")
_NUMBER = re.compile(r"\b\d{1,4}\b")
_HEDGE = re.compile(
    r"(?i)\b(?:not?|none|neither|nor|cannot|except|unsure|unrelated|irrelevant)\b|n['’]t\b"
    r"|\d ?(?:[-–]|to) ?\d"
)


@dataclass(frozen=True)
class ModelRouter:
    """Has a model choose retrievers by their descriptions. It may choose none.

    `fallback` says what an answer that cannot be read leads to.
    """

    model: ChatModel
    fallback: Literal["all", "none", "raise"] = "raise"

    def __post_init__(self) -> None:
        if self.fallback not in _FALLBACKS:
            raise ConfigError(f'fallback is "raise", "all" or "none", not {self.fallback!r}.')

    async def __call__(self, query: Query, retrievers: Sequence[Retriever]) -> list[Retriever]:
        about = list(map(retriever_topic, retrievers))
        options = "\n".join(f"{number}: {text}" for number, text in enumerate(about, 1))
        prompt = (
            f"Collections:\n{options}\n\nQuestion: {query.text}\n\n"
            "Which collections could hold the answer? Write only their numbers, separated by "
            "commas, or 0 for none."
        )
        try:
            answer = await ask(self.model, prompt, "route")
        except OutputError as error:  # it was cut off or refused
            if self.fallback == "raise":
                raise
            return self._fall_back(str(error), retrievers)
        if (numbers := _choice(answer, about)) is not None:
            return [retriever for n, retriever in enumerate(retrievers, 1) if n in numbers]
        problem = f"The router's answer is not a choice of collections: {one_line(answer)!r}."
        if self.fallback == "raise":
            fix = "Give it a more capable model (query_model), or do without routing."
            raise OutputError(f"{problem} {fix}", code="unroutable", text=answer)
        return self._fall_back(problem, retrievers)

    def _fall_back(self, problem: str, retrievers: Sequence[Retriever]) -> list[Retriever]:
        gate.warn(f"{problem} Searching {self.fallback}.")
        return list(retrievers) if self.fallback == "all" else []


def _choice(answer: str, descriptions: Sequence[str]) -> set[int] | None:
    """Return None for an answer such as "not 1" or "2 or 9", whose numbers are not its choice."""
    for description in descriptions:
        answer = answer.replace(f": {description.rstrip('.')}", "")
    numbers = set(map(int, _NUMBER.findall(answer)))
    if numbers == {0} or answer.strip(". ").casefold() == "none":
        return set()
    is_clear = numbers <= set(range(1, len(descriptions) + 1)) and not _HEDGE.search(answer)
    return numbers if numbers and is_clear else None
