"""The figures by which the variants of a live run are compared."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from workbench.core.overrides import Overrides
from workbench.core.spending import Spent
from workbench.experiments.intervals import wilson_interval
from workbench.experiments.suites.case import Case
from workbench.experiments.suites.results import CaseResult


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
        return None if self.rate is None else wilson_interval(self.rate, self.judged)


def standings(results: Sequence[CaseResult], variants: Sequence[Overrides]) -> list[Standing]:
    return [Standing.of(one, [r for r in results if r.variant == one]) for one in variants]


def by_case(results: Sequence[CaseResult]) -> dict[Case, list[CaseResult]]:
    grouped: dict[Case, list[CaseResult]] = {}
    for result in results:
        grouped.setdefault(result.case, []).append(result)
    return grouped
