"""What is asked of a decision model and what it answers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from workbench.core.chat import ChatSettings, Usage
from workbench.core.decisions import Answer, Question
from workbench.core.payloads import DecisionOutput


@dataclass(frozen=True)
class DecisionRequest:
    """Questions about one input. `model` picks one of those that a decision model can reach."""

    input: str
    questions: tuple[Question, ...]
    settings: ChatSettings = ChatSettings()
    model: str | None = None


@dataclass(frozen=True)
class DecisionResponse:
    """An answer under each question's name. `cost` is in US dollars."""

    answers: Mapping[str, Answer] = field(hash=False)
    model: str | None = None
    usage: Usage | None = None
    cost: float | None = None

    @classmethod
    def of(cls, output: DecisionOutput) -> DecisionResponse:
        return cls(output.answers or {}, output.model, output.usage, output.cost)


class DecisionModel(Protocol):
    """A model that answers a decision's questions about an input."""

    @property
    def name(self) -> str:
        """The model's name in traces."""

    async def decide(self, request: DecisionRequest) -> DecisionResponse:
        """Answer every question of `request`. Raise ModelError on failure."""
