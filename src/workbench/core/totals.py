"""Totals of tokens and cost, which know whether they lack the figures of some calls."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.core.chat import Usage, total_usage
from workbench.core.jsondata import JsonObject
from workbench.core.steps import (
    EmbeddingStep,
    ModelStep,
    ModerationStep,
    ScoringStep,
    Step,
)


@dataclass(frozen=True)
class Spent:
    """The sum of the figures that are known, and how many model calls lack theirs."""

    known_usage: Usage | None = None
    known_cost: float | None = None
    uncounted: int = 0
    unpriced: int = 0

    @classmethod
    def by(cls, step: Step) -> Spent:
        """Return what this step took, without the steps below it."""
        if not isinstance(step, ModelStep):
            return cls()
        usage, cost = step.usage, step.cost
        if usage is None and not _is_metered(step):
            return cls(None, cost)
        return cls(usage, cost, int(usage is None), int(cost is None))

    @classmethod
    def on(cls, *tops: Step) -> Spent:
        """Return what these steps took, with all that lies below them."""
        steps = (step for top in tops for step in (top, *top.walk()))
        return sum((cls.by(step) for step in steps if isinstance(step, ModelStep)), cls())

    @classmethod
    def afresh(cls, *tops: Step) -> Spent:
        """Return what a rerun took itself, without the answers that it reused."""
        steps = (step for top in tops for step in (top, *top.walk()))
        return sum((cls.by(step) for step in steps if not step.reused), cls())

    def __add__(self, other: Spent) -> Spent:
        costs = [cost for cost in (self.known_cost, other.known_cost) if cost is not None]
        return Spent(
            total_usage(filter(None, (self.known_usage, other.known_usage))),
            sum(costs) if costs else None,
            self.uncounted + other.uncounted,
            self.unpriced + other.unpriced,
        )

    @property
    def usage(self) -> Usage | None:
        """All the tokens, or None if a call did not report its own."""
        return None if self.uncounted else self.known_usage

    @property
    def cost(self) -> float | None:
        """The whole cost in US dollars, or None if a call has no price."""
        return None if self.unpriced else self.known_cost

    @property
    def tokens(self) -> int | None:
        return self.usage.total_tokens if self.usage else None

    def as_json(self) -> JsonObject:
        return {"usage": self.usage and self.usage.as_json(), "cost": self.cost}


def _is_metered(call: ModelStep) -> bool:
    """Whether a call that reported no tokens has used some that no other step accounts for."""
    if isinstance(call, ModerationStep) or any(isinstance(step, ModelStep) for step in call.walk()):
        return False
    if isinstance(call, EmbeddingStep | ScoringStep) and call.is_embedded:
        return False
    return call.status != "failed" or bool(call.pieces)  # a refused request is not billed
