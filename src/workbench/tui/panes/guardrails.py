"""The Guardrails pane: each attempt's verdicts, with the text that was rejected."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby

from rich.console import Group
from rich.text import Text

from workbench.core.invocation import GuardrailVerdict
from workbench.core.steps import GuardrailStep, ModerationStep, Step
from workbench.core.text import one_line
from workbench.tui.panes.pane import Pane, PaneSubject, hint
from workbench.tui.transcript import step_text
from workbench.tui.turns import Turn
from workbench.tui.widgets.drawing import MUTED, Excerpt, Target, clipped, spread
from workbench.tui.widgets.item_list import Item
from workbench.view.steps import is_refusal


class GuardrailsPane(Pane):
    TITLE = "Guardrails"
    KINDS = (GuardrailStep, ModerationStep)

    def describe(self, subject: PaneSubject) -> Iterator[Item]:
        turn = subject.turn
        if turn is None:
            yield hint("Checks of your message and of each answer appear here.")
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
    outcome, message = "", None
    if isinstance(step, ModerationStep) and step.status == "ok":
        outcome = "flagged" if is_refusal(step) else "pass"
        message = ", ".join(step.output.categories)
    elif isinstance(step, GuardrailStep) and step.status in ("ok", "failed"):
        verdict = GuardrailVerdict.of(step)
        outcome, message = verdict.outcome, verdict.message
    colour = {"pass": "green", "fail": "red", "fatal": "red"}.get(outcome, "yellow")
    name = one_line(step.name or step.kind)
    head = clipped(
        step_text.mark(step_text.view(turn, step)),
        (name, "bold"),
        (f" {one_line(outcome)}", colour),
    )
    yield Group(spread(head, attempt))
    if message:
        yield Excerpt(message, 2, "")
