"""What happens between a question and its answer, a line for each: sources, tools, retries."""

from __future__ import annotations

from collections.abc import Iterator

from workbench.core.notes import OutputNote, RetryNote
from workbench.core.steps import (
    AgentStep,
    ChatStep,
    DecisionStep,
    HttpStep,
    InvocationStep,
    RetrievalStep,
    Step,
    ToolStep,
)
from workbench.tui.transcript.agents import StepRow, agent_tree, bars
from workbench.tui.turns import Turn
from workbench.tui.widgets import step_text
from workbench.tui.widgets.step_text import styled
from workbench.tui.widgets.strips import MUTED, Target, clipped, spread
from workbench.view.figures import duration
from workbench.view.steps import citations_line, hosted_view, incident_line, note_line, output_lines

_OUTPUT_LINES = 4
_BRANCHES = (ToolStep, InvocationStep, AgentStep)


def step_rows(turn: Turn, step: Step) -> Iterator[StepRow]:
    """Yield the lines for one child of a turn's root."""
    if isinstance(step, _BRANCHES):
        yield from call_tree(turn, step)
    else:
        attempts = step.children_of(HttpStep) if isinstance(step, ChatStep) else []
        for incident in (step, *attempts):
            if line := incident_line(incident):
                took = duration(incident.seconds) if isinstance(incident, RetrievalStep) else ""
                yield spread(styled(line), took), Target(incident.id)
        if isinstance(step, ChatStep):
            yield from _hosted_rows(step)
        for decision in _own_decisions(step):
            yield from bars(decision)
        for nested in _nearest_calls(step):
            yield from call_tree(turn, nested)
    for below in (step, *step.walk()):
        yield from notes(below)


def _hosted_rows(chat: ChatStep) -> Iterator[StepRow]:
    for number, call in enumerate(chat.hosted_calls):
        view = hosted_view(call)
        line = clipped(step_text.mark(view), step_text.call(view))
        if view.outcome:
            line.append(" → ", MUTED).append(view.outcome, "red" if call.failed else "")
        yield spread(line, view.timing), Target(chat.id, "hosted", str(number))
    if cited := citations_line(chat):
        yield spread(styled(cited), ""), Target(chat.id, "citation")


def notes(step: Step) -> Iterator[StepRow]:
    """An agent's notes are in its tree, and a rejected answer carries the reason for its retry."""
    written = step.noted(OutputNote)
    for number, event in enumerate(() if isinstance(step, AgentStep) else step.notes):
        if isinstance(event.note, OutputNote):
            for line in output_lines(written, _OUTPUT_LINES) if event.note is written[0] else ():
                yield styled(line), Target(step.id, "note", str(number))
        elif not isinstance(event.note, RetryNote) and (words_of := note_line(step, event.note)):
            words = styled(words_of)
            words.no_wrap, words.overflow = False, "fold"
            yield words, Target(step.id, "note", str(number))


def call_tree(turn: Turn, step: Step, lead: str = "", indent: str = "") -> Iterator[StepRow]:
    """Yield a tool call or an invocation, and the ones that it started as a tree below it."""
    if isinstance(step, AgentStep):
        yield from agent_tree(turn, step, lead, indent, call_tree)
        return
    view = turn.view(step)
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
