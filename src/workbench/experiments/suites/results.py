"""What came of running a case."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

from workbench.core.overrides import Overrides
from workbench.core.spending import Spent as Spent
from workbench.experiments.suites.case import Case
from workbench.traces.changes import Change

Outcome: TypeAlias = Literal["passed", "failed", "stale", "error"]
Movement: TypeAlias = Literal["fixed", "regressed", "unchanged", "new"]
OUTCOMES: tuple[Outcome, ...] = ("passed", "failed", "stale", "error")
MOVEMENTS: tuple[Movement, ...] = ("fixed", "regressed", "unchanged", "new")


@dataclass(frozen=True)
class Variant:
    """What the flags of a live run change about every case. None leaves the case's own."""

    assistant: str | None = None
    prompt: str | None = None
    system: str | None = None
    model: str | None = None
    switched_off: tuple[str, ...] = ()
    """Any of `tools`, `memory` and `retrieval`."""

    def over(self, own: Overrides) -> Overrides:
        if self.prompt is not None or self.system is not None:
            own = replace(own, prompt=self.prompt, system=self.system)
        return replace(
            own,
            assistant=self.assistant or own.assistant,
            model=self.model or own.model,
            tools=own.tools_on and "tools" not in self.switched_off,
            memory=own.memory_on and "memory" not in self.switched_off,
            retrieval=own.retrieval_on and "retrieval" not in self.switched_off,
        )

    @property
    def label(self) -> str:
        system = self.system if self.system is None else f"“{self.system}”"
        return " · ".join(filter(None, (self.assistant, self.prompt, system, self.model)))


@dataclass(frozen=True)
class Problem:
    """Why a case did not pass: an expectation's key, or `recording` or `run`, and a sentence."""

    about: str
    message: str
    changes: tuple[Change, ...] = ()


@dataclass(frozen=True, kw_only=True)
class CaseResult:
    """One run of one case. `trace` is what `workbench replay` takes: a path or a stored id."""

    case: Case
    outcome: Outcome
    problems: tuple[Problem, ...] = ()
    variant: Variant = Variant()
    repeat: int = 1
    answer: str | None = None
    trace: str | None = None
    judge_trace: str | None = None
    seconds: float | None = None
    spent: Spent = Spent()
    judge_spent: Spent = Spent()
    movement: Movement | None = None
    """How a live run compares with the recording, under today's expectations."""
    recorded: bool = False
    credentials: Mapping[str, str] = field(default_factory=dict, repr=False)
    """What a live run held that no report may."""
    is_misuse: bool = False
    """The error lies in the project's files or in a flag."""
