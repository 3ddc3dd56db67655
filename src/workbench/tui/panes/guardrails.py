"""The Guardrails pane: each attempt's verdicts, with the text that was rejected."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby

from rich.console import Group
from rich.text import Text

from workbench.core.invocation import GuardrailVerdict
from workbench.core.steps import GuardrailStep, ModerationStep, Step
from workbench.core.text import one_line
from workbench.tui.panes.pane import Pane, PaneSubject
from workbench.tui.turns import Turn
from workbench.tui.widgets import step_text
from workbench.tui.widgets.item_list import Item, hint
from workbench.tui.widgets.strips import MUTED, Excerpt, Target, clipped, spread
from workbench.view.steps import is_refusal, verdict_words


class GuardrailsPane(Pane):
    TITLE = "Guardrails"
    KINDS = (GuardrailStep, ModerationStep)

    def describe(self, subject: PaneSubject) -> Iterator[Item]:
        turn = subject.turn
        if turn is None:
            yield hint("Guardrails' verdicts appear here.")
            return
        checks = turn.steps(*self.KINDS)
        if not checks and not turn.running:
            yield hint("No guardrail ran in this turn.")
        for attempt, steps in groupby(checks, _attempt):
            quoted = False
            for step in steps:
                verdict = Group(*_verdict(turn, step, attempt))
                if is_refusal(step) and isinstance(step, GuardrailStep) and not quoted:
                    rejected = GuardrailVerdict.of(step).text
                    verdict.renderables.append(Excerpt(rejected, 1, f"strike {MUTED}", "  │ "))
                    quoted = True
                yield Item(verdict, Target(step.id))

    def badge(self, subject: PaneSubject) -> str:
        checks = subject.turn.steps(*self.KINDS) if subject.turn else []
        rejections = sum(map(is_refusal, checks))
        return f"{rejections} ✗" if rejections else "✓" if checks else ""


def _attempt(step: Step) -> str:
    if not isinstance(step, GuardrailStep) or step.input.stage == "input":
        return "input"
    return f"attempt {step.input.attempt}"


def _verdict(turn: Turn, step: Step, attempt: str) -> Iterator[Text | Excerpt | Group]:
    outcome, message = verdict_words(step)
    colour = {"pass": "green", "fail": "red", "fatal": "red"}.get(outcome, "yellow")
    name = one_line(step.name or step.kind)
    head = clipped(
        step_text.mark(turn.view(step)),
        (name, "bold"),
        (f" {one_line(outcome)}", colour),
    )
    yield Group(spread(head, attempt))
    if message:
        yield Excerpt(message, 2, "")
