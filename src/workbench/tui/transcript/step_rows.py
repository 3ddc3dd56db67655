"""What happens between a question and its answer, a line for each: sources, tools, retries."""

from __future__ import annotations

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from workbench.core.notes import RetryNote
from workbench.core.steps import (
    AgentStep,
    ChatStep,
    DecisionStep,
    GuardrailStep,
    HttpStep,
    InvocationStep,
    RetrievalStep,
    Step,
    ToolStep,
)
from workbench.core.text import one_line
from workbench.tui.transcript import step_text
from workbench.tui.transcript.agents import StepRow, agent_tree, bars, styled
from workbench.tui.turns import Turn
from workbench.tui.widgets.drawing import MUTED, Target, clipped, spread
from workbench.view.figures import duration, plural
from workbench.view.steps import is_refusal, note_line

_BRANCHES = (ToolStep, InvocationStep, AgentStep)


def step_rows(turn: Turn, step: Step) -> Iterator[StepRow]:
    """Yield the lines for one child of a turn's root."""
    target = Target(step.id)
    match step:
        case RetrievalStep(status="ok"):
            yield _sources(step), target
        case ToolStep() | InvocationStep() | AgentStep():
            yield from call_tree(turn, step)
        case GuardrailStep(status="ok" | "failed") if _is_worth_a_line(step):
            stage = "your message" if step.input.stage == "input" else "the answer"
            rewrote = step.output.outcome == "rewrite"
            sign = Text("✎ ", "yellow") if rewrote else step_text.mark(step_text.view(turn, step))
            what = f" rewrote {stage}" if rewrote else f" refused {stage}"
            yield clipped(sign, (one_line(step.name), "bold"), (what, MUTED)), target
        case ChatStep():
            yield from _retries(step)
    if not isinstance(step, _BRANCHES):
        for decision in _own_decisions(step):
            yield from bars(decision)
        for nested in _nearest_calls(step):
            yield from call_tree(turn, nested)
    for below in (step, *step.walk()):
        yield from notes(below)


def notes(step: Step) -> Iterator[StepRow]:
    """An agent's notes are in its tree, and a rejected answer carries the reason for its retry."""
    for number, event in enumerate(() if isinstance(step, AgentStep) else step.notes):
        if not isinstance(event.note, RetryNote) and (line := note_line(step, event.note)):
            words = styled(line)
            words.no_wrap, words.overflow = False, "fold"
            yield words, Target(step.id, "note", str(number))


def call_tree(turn: Turn, step: Step, lead: str = "", indent: str = "") -> Iterator[StepRow]:
    """Yield a tool call or an invocation, and the ones that it started as a tree below it."""
    if isinstance(step, AgentStep):
        yield from agent_tree(turn, step, lead, indent, call_tree)
        return
    view = step_text.view(turn, step)
    line = clipped((lead, MUTED), step_text.mark(view), step_text.call(view))
    if view.outcome:
        line.append(" → ", MUTED).append(view.outcome, "red" if step.error else "")
    yield spread(line, view.timing), Target(step.id)
    below = list(_nearest_calls(step))
    for decision in (found for child in step.children for found in _own_decisions(child)):
        yield from bars(decision, indent + ("│ " if below else "  "))
    for child in below:
        last = child is below[-1]
        yield from call_tree(
            turn, child, indent + ("└ " if last else "├ "), indent + ("  " if last else "│ ")
        )


def _nearest_calls(step: Step) -> Iterator[Step]:
    for child in step.children:
        if isinstance(child, _BRANCHES):
            yield child
        else:
            yield from _nearest_calls(child)


def _own_decisions(step: Step) -> Iterator[DecisionStep]:
    if isinstance(step, DecisionStep):
        yield step
    elif not isinstance(step, _BRANCHES):
        for child in step.children:
            yield from _own_decisions(child)


def _is_worth_a_line(guardrail: GuardrailStep) -> bool:
    """A rejected answer carries its own verdict, so only rewrites and refused input need one."""
    if guardrail.output.outcome == "rewrite":
        return True
    return guardrail.input.stage == "input" and is_refusal(guardrail)


def _sources(step: RetrievalStep) -> RenderableType:
    sources = step.output.sources
    places = one_line(", ".join(source.location for source in sources), 240)
    found = plural(len(sources), "source") if sources else "no sources"
    line = clipped(("◆ ", "magenta"), (found, "bold" if sources else MUTED), (f"  {places}", MUTED))
    return spread(line, duration(step.seconds))


def _retries(chat: Step) -> Iterator[StepRow]:
    for attempt in chat.children:
        is_final = attempt is chat.children[-1] and chat.end is not None
        if isinstance(attempt, HttpStep) and attempt.error and not is_final:
            reason = one_line(attempt.error.message, 240)
            yield clipped(("↻ request retried  ", "yellow"), (reason, MUTED)), Target(attempt.id)
