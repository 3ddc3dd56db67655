"""The figures by which the variants of a live run are compared."""

from __future__ import annotations

import math
import statistics
from bisect import insort
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from workbench.core.overrides import Overrides
from workbench.core.totals import Spent
from workbench.experiments.intervals import wilson_interval
from workbench.experiments.suites.case import Case
from workbench.experiments.suites.results import CaseResult

_CHANCE = 0.05


class Score(NamedTuple):
    """How many runs passed, of those that have a verdict."""

    passed: int = 0
    judged: int = 0

    def against(self, other: Score) -> int | None:
        """Return 1, 0 or -1 for a higher, equal or lower rate, and None if either has none."""
        if not (self.judged and other.judged):
            return None
        lead = self.passed * other.judged - other.passed * self.judged
        return (lead > 0) - (lead < 0)


def score_of(outcomes: Iterable[str]) -> Score:
    judged = [outcome for outcome in outcomes if outcome in ("passed", "failed", "stale")]
    return Score(judged.count("passed"), len(judged))


@dataclass(frozen=True)
class Pairing:
    """Two variants on the cases that both have a verdict for. A case counts once.

    Repeats of a case are not independent of each other, so they only steady its pass rate.
    """

    better: int
    worse: int
    same: int

    @classmethod
    def of(cls, scores: Iterable[tuple[Score, Score]]) -> Pairing:
        """Take each case's score in the baseline, and in the variant."""
        changes = [new.against(old) for old, new in scores]
        return cls(changes.count(1), changes.count(-1), changes.count(0))

    @property
    def p_value(self) -> float:
        """The exact two-sided sign test. With one run a case, that is McNemar's exact test."""
        changed = self.better + self.worse
        every = math.lgamma(changed + 1) - changed * math.log(2)
        tail = math.fsum(
            math.exp(every - math.lgamma(count + 1) - math.lgamma(changed - count + 1))
            for count in range(min(self.better, self.worse) + 1)
        )
        return min(1.0, 2 * tail)

    @property
    def is_within_chance(self) -> bool:
        return self.p_value >= _CHANCE


class Counted(Protocol):
    """A run of a case, as a result or in a grid."""

    @property
    def outcome(self) -> str: ...
    @property
    def seconds(self) -> float | None: ...
    @property
    def spent(self) -> Spent: ...
    @property
    def judge_spent(self) -> Spent: ...
    @property
    def user_spent(self) -> Spent: ...


@dataclass(kw_only=True)
class Standing:
    """How one variant has done. A run that ended in an error has no verdict, and no time."""

    runs: int = 0
    passed: int = 0
    judged: int = 0
    errors: int = 0
    spent: Spent = Spent()
    judge_spent: Spent = Spent()
    user_spent: Spent = Spent()
    times: list[float] = field(default_factory=list)
    """In rising order."""

    def count(self, run: Counted) -> None:
        passed, judged = score_of([run.outcome])
        self.runs += 1
        self.passed += passed
        self.judged += judged
        self.errors += run.outcome == "error"
        self.spent += run.spent
        self.judge_spent += run.judge_spent
        self.user_spent += run.user_spent
        if run.seconds is not None and run.outcome not in ("error", "skipped"):
            insort(self.times, run.seconds)

    @property
    def rate(self) -> float | None:
        return self.passed / self.judged if self.judged else None

    @property
    def interval(self) -> tuple[float, float] | None:
        return None if self.rate is None else wilson_interval(self.rate, self.judged)

    @property
    def median_seconds(self) -> float | None:
        return statistics.median(self.times) if self.times else None

    @property
    def p95_seconds(self) -> float | None:
        return self.times[math.ceil(0.95 * len(self.times)) - 1] if self.times else None


def standings(results: Sequence[CaseResult], variants: Sequence[Overrides]) -> list[Standing]:
    tallies = [Standing() for _ in variants]
    for result in results:
        tallies[variants.index(result.variant)].count(result)
    return tallies


def by_case(results: Sequence[CaseResult]) -> dict[Case, list[CaseResult]]:
    grouped: dict[Case, list[CaseResult]] = {}
    for result in results:
        grouped.setdefault(result.case, []).append(result)
    return grouped


def pairings(results: Sequence[CaseResult], variants: Sequence[Overrides]) -> list[Pairing]:
    """Hold each variant after the first against the first."""
    scores = [
        [score_of(run.outcome for run in runs if run.variant == variant) for variant in variants]
        for runs in by_case(results).values()
    ]
    return [Pairing.of((row[0], row[n]) for row in scores) for n in range(1, len(variants))]
