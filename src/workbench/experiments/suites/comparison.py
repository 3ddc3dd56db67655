"""The figures by which the variants of a live run are compared."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from workbench.core.overrides import Overrides
from workbench.core.spending import Spent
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

    @property
    def interval(self) -> tuple[float, float] | None:
        return wilson_interval(self.passed / self.judged, self.judged) if self.judged else None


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


@dataclass(frozen=True)
class Standing:
    """How one variant did. A run that ended in an error has no verdict, and no part in a figure."""

    variant: Overrides
    passed: int
    judged: int
    errors: int
    median_seconds: float | None
    p95_seconds: float | None
    spent: Spent
    judge_spent: Spent
    user_spent: Spent

    @classmethod
    def of(cls, variant: Overrides, results: Sequence[CaseResult]) -> Standing:
        judged = [result for result in results if result.outcome not in ("error", "skipped")]
        times = sorted(result.seconds for result in judged if result.seconds is not None)
        return cls(
            variant,
            sum(result.outcome == "passed" for result in judged),
            len(judged),
            len(results) - len(judged),
            statistics.median(times) if times else None,
            times[math.ceil(0.95 * len(times)) - 1] if times else None,
            sum((result.spent for result in results), Spent()),
            sum((result.judge_spent for result in results), Spent()),
            sum((result.user_spent for result in results), Spent()),
        )

    @property
    def rate(self) -> float | None:
        return self.passed / self.judged if self.judged else None

    @property
    def interval(self) -> tuple[float, float] | None:
        return Score(self.passed, self.judged).interval


def standings(results: Sequence[CaseResult], variants: Sequence[Overrides]) -> list[Standing]:
    return [Standing.of(one, [r for r in results if r.variant == one]) for one in variants]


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
