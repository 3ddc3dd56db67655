"""What came of running a case."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from workbench.core.jsondata import JsonObject
from workbench.core.overrides import Overrides
from workbench.core.totals import Spent as Spent
from workbench.experiments.suites.case import Case
from workbench.rerun.values import as_text
from workbench.traces.changes import Change

Outcome: TypeAlias = Literal["passed", "failed", "stale", "error", "skipped"]
Movement: TypeAlias = Literal["fixed", "regressed", "unchanged", "new"]
OUTCOMES: tuple[Outcome, ...] = ("passed", "failed", "stale", "error", "skipped")
MOVEMENTS: tuple[Movement, ...] = ("fixed", "regressed", "unchanged", "new")


def variant_label(variant: Overrides) -> str:
    """Name what the flags of a live run change about every case."""
    system = variant.system if variant.system is None else f"“{variant.system}”"
    keys = (f"{key}={as_text(value)}" for key, value in set_keys(variant).items())
    return " · ".join(
        filter(None, (variant.assistant, variant.prompt, system, variant.model, *keys))
    )


def set_keys(variant: Overrides) -> JsonObject:
    """Return what only `--set` can give a variant."""
    variables = {f"variables.{name}": value for name, value in variant.variables.items()}
    return {**variant.settings.as_json(), **variables, **variant.keys}


@dataclass(frozen=True)
class Problem:
    """Why a case did not pass: an expectation's key, or `recording` or `run`, and a sentence."""

    about: str
    message: str
    changes: tuple[Change, ...] = ()
    turn: int | None = None
    """In a conversation, the turn that it lies in, from 1."""

    @property
    def place(self) -> str:
        """Its turn and its expectation's key, as far as it has them."""
        key = "" if self.about in ("run", "recording") else self.about
        return ", ".join(filter(None, (f"turn {self.turn}" if self.turn else "", key)))


@dataclass(frozen=True)
class TurnText:
    """One turn of a conversation, and its own stored trace if the run was live."""

    input: str
    answer: str | None
    trace: str | None = None


@dataclass(frozen=True, kw_only=True)
class CaseResult:
    """One run of one case. `trace` is what `workbench replay` takes: a path or a stored id."""

    case: Case
    outcome: Outcome
    problems: tuple[Problem, ...] = ()
    variant: Overrides = field(default_factory=Overrides)
    repeat: int = 1
    answer: str | None = None
    """In a conversation, the last one."""
    turns: tuple[TurnText, ...] = ()
    """Those of a conversation. A case with one input has none."""
    goal_met: bool | None = None
    trace: str | None = None
    prompt_version: str | None = None
    """That of the prompt file that made the answer, as in `support@2`."""
    judge_trace: str | None = None
    seconds: float | None = None
    """What the assistant took, without a judge, a simulated user or the wait for a person."""
    spent: Spent = Spent()
    judge_spent: Spent = Spent()
    user_spent: Spent = Spent()
    """What a simulated user took."""
    movement: Movement | None = None
    """How a live run compares with the recording, under today's expectations."""
    recorded: bool = False
    credentials: Mapping[str, str] = field(default_factory=dict, repr=False)
    """What a live run held that no report may."""
    stdout: str | None = field(default=None, repr=False)
    """What a case's program printed, on its recording."""
    is_misuse: bool = False
    """The error lies in the project's files or in a flag."""

    @property
    def failed_turn(self) -> int | None:
        """The first turn of a conversation that did not pass."""
        return min((problem.turn for problem in self.problems if problem.turn), default=None)
