"""What `why` found, as data and in words."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

from workbench.core.jsondata import JsonObject
from workbench.core.messages import AiMessage
from workbench.core.totals import Spent
from workbench.experiments.why.explanations import Join
from workbench.experiments.why.symptoms import Symptom
from workbench.project.part_locations import FileLine
from workbench.view.parts import Part

Verdict: TypeAlias = Literal["found", "model", "never_sent", "not_reproduced", "inconclusive"]


@dataclass(frozen=True)
class Trial:
    """One model call. `id` is that of its stored trace. One that failed has no `seen`."""

    id: str
    answer: AiMessage | None
    seen: bool | None


@dataclass(frozen=True)
class Cause:
    """`kept_out` says why a text was never sent."""

    part: Part
    file: FileLine | None = None
    kept_out: str | None = None

    def as_json(self) -> JsonObject:
        return self.part.as_json() | ({"reason": self.kept_out} if self.kept_out else {})


@dataclass(frozen=True)
class Tally:
    trials: tuple[Trial, ...] = ()

    @property
    def seen(self) -> int:
        return sum(trial.seen is True for trial in self.trials)

    @property
    def of(self) -> int:
        return sum(trial.seen is not None for trial in self.trials)

    def example(self, *, seen: bool) -> Trial | None:
        """The first trials of a confirmation are the closest to the request as it was sent."""
        return next((trial for trial in self.trials if trial.seen is seen), None)

    def as_json(self) -> JsonObject:
        return {"seen": self.seen, "of": self.of}


@dataclass(frozen=True, kw_only=True)
class Finding:
    """`joins` stand between the causes, from left to right. `summary` is the verdict in words."""

    verdict: Verdict
    symptom: Symptom
    summary: str
    causes: tuple[Cause, ...] = ()
    joins: tuple[Join, ...] = ()
    with_causes: Tally = Tally()
    without_causes: Tally = Tally()
    model: str = ""
    model_calls: int = 0
    spent: Spent = Spent()
    trials: tuple[Trial, ...] = ()
    remarks: tuple[str, ...] = ()

    @property
    def rule(self) -> str | None:
        """How the causes act together, by their numbers: `(1 or 2) and 3`."""
        if self.verdict != "found":
            return None
        words = "1"
        for number, join in enumerate(self.joins):
            is_turn = number and join != self.joins[number - 1]
            words = f"{f'({words})' if is_turn else words} {join} {number + 2}"
        return words

    def as_json(self) -> JsonObject:
        return {
            "verdict": self.verdict,
            "causes": [cause.as_json() for cause in self.causes],
            "rule": self.rule,
            "with": self.with_causes.as_json(),
            "without": self.without_causes.as_json(),
            "model": self.model,
            "model_calls": self.model_calls,
            "cost": self.spent.cost,
            "summary": self.summary,
            "remarks": list(self.remarks),
            "trials": [{"id": trial.id, "seen": trial.seen} for trial in self.trials],
        }


def found_words(joins: tuple[Join, ...], noun: str) -> str:
    count = ("two", "three", "four")[len(joins) - 1]
    match joins:
        case ():
            return f"This {noun} is the cause."
        case ("or", "and"):
            return f"It takes the last of these {noun}s, together with either of the first two."
        case ("and", "or"):
            return f"The first two of these {noun}s cause it together, and so does the last alone."
        case ("and", *_):
            return f"These {count} {noun}s cause it together. Take any one away, and it goes."
    return f"Each of these {count} {noun}s is enough to cause it, so all of them must go."
